"""Compiled kernels on disk. The cache is disposable: any trouble with it only costs a compile."""

from __future__ import annotations

import contextlib
import hashlib
import os
import stat
from collections.abc import Callable
from pathlib import Path

from scanforge import _platform

_DIGEST_SIZE = 32


def folder() -> str:
    """It starts with ~ if it would lie in a home folder that does not exist."""
    chosen = os.environ.get("SCANFORGE_CACHE_DIR")
    if not chosen:
        caches = os.environ.get(_platform.CACHE_VARIABLE, "")
        chosen = os.path.join(caches if os.path.isabs(caches) else _platform.CACHES, "scanforge")
    is_at_home = chosen.startswith("~") and os.path.isdir(os.path.expanduser(Path(chosen).parts[0]))
    return os.path.expanduser(chosen) if is_at_home else chosen


def cached(description: str, build: Callable[[], bytes]) -> bytes:
    """What `build` returns. `description` must determine it: code, compiler and processor."""
    key = hashlib.sha256(description.encode()).hexdigest()
    directory = folder()
    if not _is_usable(directory):
        return build()
    path = os.path.join(directory, key)
    content = _read(path)
    digest, payload = content[:_DIGEST_SIZE], content[_DIGEST_SIZE:]
    if digest != _digest(key, payload):
        payload = build()
        _write_atomically(path, _digest(key, payload) + payload)
    return payload


def _digest(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).digest()


def _is_usable(directory: str) -> bool:
    """Entries are machine code, so nothing that others can write to is used."""
    if directory.startswith("~"):
        return False
    try:
        os.makedirs(directory, mode=0o700, exist_ok=True)
        return _platform.is_private(directory)
    except OSError:
        return False


def _open(path: str, flags: int) -> int:
    """For this user alone whatever the umask is, and without waiting if the path is a pipe."""
    return os.open(path, flags | _platform.DO_NOT_WAIT, 0o600)


def _read(path: str) -> bytes:
    with contextlib.suppress(OSError), open(path, "rb", opener=_open) as file:
        if stat.S_ISREG(os.fstat(file.fileno()).st_mode) and _platform.is_private(file.fileno()):
            return file.read()
    return b""


def _write_atomically(path: str, content: bytes) -> None:
    partial = f"{path}.{os.urandom(8).hex()}.partial"
    try:
        with open(partial, "xb", opener=_open) as file:
            file.write(content)
        os.replace(partial, path)
    except BaseException as error:
        with contextlib.suppress(OSError):
            os.unlink(partial)
        if not isinstance(error, OSError):
            raise
