"""The cache's copies of LM files, and their removal once a gateway no longer has them.

fetched/SHA256          a copy
fetched/SHA256.owner    the gateway that last used it, which alone removes it
"""

import logging
from contextlib import suppress
from pathlib import Path

from antiphon.link.messages import KeptLms
from antiphon_kernels.disk_cache import entries, remove
from antiphon_kernels.files import cache_dir
from antiphon_kernels.lm_origins import remove_orphans

log = logging.getLogger(__name__)


def fetched_dir() -> Path:
    return cache_dir() / "fetched"


def claim(copy: Path, owner: str) -> None:
    """This also marks it as used. To touch the copy itself would outdate its compiled form."""
    with suppress(OSError):
        copy.with_suffix(".owner").write_text(owner)


def remove_copies(kept: KeptLms) -> None:
    """Of the LMs that this gateway once had, or that no gateway claims: fetched and compiled."""
    if kept.digests is None:
        return
    folder = fetched_dir()
    for digest, paths in entries(folder).items():
        owner = _owner(folder / digest)
        if digest in kept.digests:
            if owner != kept.owner:
                claim(folder / digest, kept.owner)
        elif owner == kept.owner or len(owner) != len(kept.owner):
            try:
                remove(paths)
            except OSError as error:
                log.warning("a deleted LM has a copy in %s; remove it yourself: %s", folder, error)
    remove_orphans()


def _owner(copy: Path) -> str:
    try:
        return copy.with_suffix(".owner").read_text()
    except (OSError, ValueError):
        return ""
