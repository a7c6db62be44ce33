"""Who a caller is: a key or, where there are none, an address."""

import hashlib
import ipaddress
import logging
import os
import secrets
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from antiphon.config import Settings
from antiphon_kernels.files import atomic_write, remove_unfinished

log = logging.getLogger(__name__)

ANONYMOUS = "anonymous"
_SALT_FILE = "key-salt.v1"

# Under which the current request's usage is counted.
caller_label: ContextVar[str] = ContextVar("caller_label", default=ANONYMOUS)


class Caller(NamedTuple):
    id: str  # for a key, the same after a restart, and under another label or place in the list
    label: str
    is_admin: bool = False


class KeyRing:
    """It looks keys up by their digests, so its timing shows nothing of them."""

    def __init__(self, settings: Settings) -> None:
        keys = settings.caller_keys
        self.is_required = bool(keys)
        admin = settings.admin_key.get_secret_value() if settings.admin_key else None
        if admin:
            keys[admin] = keys.get(admin) or "admin"
        self._salt = _salt(settings.data_dir, warn=None in keys.values()) if keys else b""
        self._callers: dict[str, Caller] = {}
        for key, label in keys.items():
            digest = self._digest(key)
            self._callers[digest] = Caller(digest, label or f"key-{digest[:8]}", key == admin)

    def find(self, key: str) -> Caller | None:
        return self._callers.get(self._digest(key))

    def _digest(self, key: str) -> str:
        return hashlib.blake2b(key.encode(), digest_size=16, key=self._salt).hexdigest()


def caller_at(host: str) -> Caller:
    """One machine can use any address of its IPv6 network, so that is one caller."""
    with suppress(ValueError):
        address = ipaddress.IPv6Address(host)
        host = str(address.ipv4_mapped or ipaddress.IPv6Network((int(address), 64), strict=False))
    return Caller(host[:100], ANONYMOUS)


def _salt(folder: Path, *, warn: bool) -> bytes:
    path, salt = folder / _SALT_FILE, secrets.token_bytes(32)
    try:
        if not path.exists():
            folder.mkdir(parents=True, exist_ok=True)
            with FileLock(folder / f".{_SALT_FILE}.lock"):  # gateways may start together
                if not path.exists():
                    remove_unfinished([path])
                    with atomic_write(path) as file:
                        os.fchmod(file.fileno(), 0o600)
                        file.write(salt)
        return path.read_bytes()[: len(salt)]
    except OSError as error:
        log.log(
            logging.WARNING if warn else logging.INFO,
            "cannot keep %s (%s), so keys that are not in [api_keys] get new labels at each "
            "start, and no other gateway or later start finds a key's stored responses",
            path,
            error.strerror,
        )
        return salt
