"""Where an LM is: a file, a `language_model/` folder, or a hub repository that has one."""

import os
import re
from contextlib import suppress
from pathlib import Path

from antiphon.errors import StartupError
from antiphon.system.wording import first_line
from antiphon_kernels.errors import LmError
from antiphon_kernels.lm_folders import FOLDER, is_lm_folder, lm_file

_REPOSITORY = re.compile(r"\w[\w.-]{0,95}/\w[\w.-]{0,95}", re.ASCII)
_FILE_NAME = re.compile(r"\.(alm|arpa|bin|binary|bz2|gz|klm|lm|nemo|txt|xz)$", re.IGNORECASE)


def is_local_lm(source: str) -> bool:
    """Any other folder does not count, so that it cannot hide an LM of its name."""
    return os.path.isfile(source) or is_lm_folder(Path(source))  # noqa: PTH113 (it never raises)


def is_repository(source: str, folder: Path = Path()) -> bool:
    """Whether this is `owner/name`, and not a mistyped path from `folder`."""
    is_id = _REPOSITORY.fullmatch(source) and not _FILE_NAME.search(source)
    return bool(is_id) and not os.path.lexists(folder / source.partition("/")[0])


def find_lm_file(source: Path) -> Path:
    """A repository's LM is downloaded, unless it is in the hub's cache."""
    try:
        return _from_hub(str(source)) if is_repository(str(source)) else lm_file(source)
    except LmError as error:
        raise StartupError(str(error)) from error


def _from_hub(repository: str) -> Path:
    from huggingface_hub import snapshot_download

    wanted = f"{FOLDER}/*"
    with suppress(Exception):  # the cache may lack it, or have only a part
        cached = snapshot_download(repository, allow_patterns=wanted, local_files_only=True)
        return lm_file(Path(cached))
    try:
        snapshot = Path(snapshot_download(repository, allow_patterns=wanted))
    except Exception as error:  # its HTTP library, and so the kinds of error, differ by version
        raise StartupError(
            f"{repository} is neither a file nor a folder, and cannot be fetched from the hub: "
            f"{first_line(error)}"
        ) from error
    if not is_lm_folder(snapshot):
        raise StartupError(f"the hub repository {repository} has no {FOLDER}/ folder")
    return lm_file(snapshot)
