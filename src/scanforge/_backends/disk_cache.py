"""Compiled kernels on disk. The cache is disposable: any trouble with it only costs a compile."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
from collections.abc import Callable

_DIGEST_SIZE = 32


def folder() -> str:
    chosen = os.environ.get("SCANFORGE_CACHE_DIR")
    if chosen:
        return chosen
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser(os.path.join("~", ".cache"))
    return os.path.join(base, "scanforge")


def cached(description: str, build: Callable[[], bytes]) -> bytes:
    """What `build` returns. `description` must determine it: code, compiler and processor."""
    key = hashlib.sha256(description.encode()).hexdigest()
    directory = folder()
    if not _is_private(directory):
        return build()
    path = os.path.join(directory, key)
    with contextlib.suppress(OSError), open(path, "rb") as file:
        digest, payload = file.read(_DIGEST_SIZE), file.read()
        if digest == _digest(key, payload):
            return payload
    payload = build()
    _write_atomically(path, _digest(key, payload) + payload)
    return payload


def _digest(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).digest()


@functools.cache
def _user() -> int | None:
    return os.geteuid() if hasattr(os, "geteuid") else None


def _is_private(directory: str) -> bool:
    """Entries are machine code, so a folder that others can write to is not used."""
    if directory.startswith("~"):  # there is no home folder
        return False
    try:
        os.makedirs(directory, mode=0o700, exist_ok=True)
        status = os.stat(directory)
    except OSError:
        return False
    return _user() is None or (status.st_uid == _user() and not status.st_mode & 0o022)


def _write_atomically(path: str, content: bytes) -> None:
    partial = f"{path}.{os.urandom(8).hex()}.partial"
    try:
        with open(partial, "xb") as file:
            file.write(content)
        os.replace(partial, path)
    except OSError:
        with contextlib.suppress(OSError):
            os.unlink(partial)
