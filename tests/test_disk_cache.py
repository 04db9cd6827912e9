"""The kernel cache is disposable: any trouble with it only costs a compile."""

import errno
import os
import resource
import stat
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest
from fresh_interpreter import finish, run_python, start_python

from scanforge._backends import disk_cache
from scanforge._backends.cpu import target

CODE = b"machine code" * 100


@pytest.fixture
def folder(tmp_path, monkeypatch):
    path = tmp_path / "cache"
    monkeypatch.setenv("SCANFORGE_CACHE_DIR", str(path))
    return path


def builds_needed(description="kernel", calls=2):
    build = Mock(return_value=CODE)
    for _ in range(calls):
        assert disk_cache.cached(description, build) == CODE
    return build.call_count


def test_each_description_is_built_once(folder):
    assert [builds_needed(name) for name in ("one", "two", "one")] == [1, 1, 0]
    assert len(list(folder.iterdir())) == 2


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:10],
        lambda data: data[:-1],
        lambda data: data[:-1] + b"?",
    ],
    ids=["empty", "cut in the header", "cut in the code", "changed"],
)
def test_a_damaged_entry_is_rebuilt_and_repaired(folder, damage):
    builds_needed()
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert builds_needed() == 1


def test_an_entry_under_another_name_is_not_trusted(folder):
    builds_needed("one")
    (first,) = folder.iterdir()
    disk_cache.cached("two", lambda: b"other code")
    (second,) = set(folder.iterdir()) - {first}
    second.replace(first)
    assert builds_needed("one") == 1


def test_a_folder_that_cannot_be_made_is_done_without(folder):
    folder.write_text("a file is in the way")
    assert builds_needed() == 2


def test_a_failed_write_leaves_nothing_behind(folder, monkeypatch):
    monkeypatch.setattr(os, "replace", Mock(side_effect=PermissionError))
    assert builds_needed() == 2
    assert list(folder.iterdir()) == []


def test_a_folder_that_others_can_write_to_is_not_used(folder):
    builds_needed()
    folder.chmod(0o777)
    assert builds_needed() == 2


def test_a_failed_build_is_raised_and_not_cached(folder):
    with pytest.raises(RuntimeError, match="no compiler"):
        disk_cache.cached("kernel", Mock(side_effect=RuntimeError("no compiler")))
    assert builds_needed() == 1


def test_concurrent_writers_leave_one_whole_entry(folder):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(builds_needed, ["kernel"] * 32))
    assert len(list(folder.iterdir())) == 1
    assert builds_needed() == 0


def test_the_folder_is_the_chosen_one_or_else_in_the_users_cache(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    monkeypatch.setenv("HOME", str(tmp_path))
    assert disk_cache.folder() == str(folder)
    monkeypatch.delenv("SCANFORGE_CACHE_DIR")
    assert disk_cache.folder() == str(tmp_path / "xdg" / "scanforge")
    monkeypatch.delenv("XDG_CACHE_HOME")
    assert disk_cache.folder() == str(tmp_path / ".cache" / "scanforge")
    monkeypatch.setenv("XDG_CACHE_HOME", "relative")
    assert disk_cache.folder() == str(tmp_path / ".cache" / "scanforge")
    monkeypatch.setenv("SCANFORGE_CACHE_DIR", "~/kernels")
    assert disk_cache.folder() == str(tmp_path / "kernels")


def test_a_missing_home_folder_is_done_without_and_not_made(tmp_path, monkeypatch):
    monkeypatch.delenv("SCANFORGE_CACHE_DIR", raising=False)
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "missing"))
    monkeypatch.chdir(tmp_path)
    assert builds_needed() == 2
    assert list(tmp_path.iterdir()) == []


def test_a_read_only_disk_is_still_read(folder, monkeypatch):
    builds_needed("old")
    really_open = os.open

    def open_on_a_read_only_disk(path, flags, mode):
        if flags & (os.O_WRONLY | os.O_RDWR):
            raise OSError(errno.EROFS, "Read-only file system")
        return really_open(path, flags, mode)

    monkeypatch.setattr(os, "open", open_on_a_read_only_disk)
    assert (builds_needed("old"), builds_needed("new")) == (0, 2)


def test_a_disk_that_fills_up_in_the_middle_of_an_entry(folder):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(CODE) // 2, limits[1]))
    try:
        builds = builds_needed()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert builds == 2
    assert list(folder.iterdir()) == []
    assert builds_needed() == 1


def test_ctrl_c_during_a_write_leaves_nothing_behind(folder, monkeypatch):
    monkeypatch.setattr(os, "replace", Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        builds_needed()
    assert list(folder.iterdir()) == []


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: path.symlink_to(path)])
def test_an_entry_that_is_not_a_file(folder, make):
    builds_needed()
    (entry,) = folder.iterdir()
    entry.unlink()
    make(entry)
    assert builds_needed(calls=1) == 1
    assert list(folder.iterdir()) == [entry]


def test_it_is_private_whatever_the_umask(folder):
    umask = os.umask(0)
    try:
        builds_needed()
    finally:
        os.umask(umask)
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())]
    assert modes == [0o700, 0o600]


def test_an_entry_that_others_can_write_to_is_replaced(folder):
    builds_needed()
    (entry,) = folder.iterdir()
    entry.chmod(0o666)
    assert builds_needed() == 1


def test_another_users_cache_is_not_used(folder, monkeypatch):
    builds_needed()
    monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    assert builds_needed() == 2


SCAN = """
import sys
import scanforge as sf
if sys.argv[1:]:
    print(flush=True)
    sys.stdin.read()
print(sf.cumsum([1] * 500)[-1])
"""


def test_eight_processes_fill_it_at_once(folder):
    processes = [start_python("-c", SCAN, "wait") for _ in range(8)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.close()
        process.stdin = None
    assert [finish(process) for process in processes] == ["500"] * 8
    entries = {path: path.stat().st_ino for path in folder.iterdir()}
    assert not any(path.suffix for path in entries)
    assert run_python(SCAN) == "500"
    assert {path: path.stat().st_ino for path in folder.iterdir()} == entries  # none was rebuilt


@pytest.mark.skipif(len(target.available()) < 2, reason="needs two instruction sets")
def test_a_move_to_an_older_processor_uses_none_of_the_newer_ones_code(folder):
    counts = []
    for processor in target.available()[0], target.available()[-1]:
        assert run_python(SCAN, SCANFORGE_CPU=processor.name) == "500"
        counts.append(len(list(folder.iterdir())))
    assert counts[1] == 2 * counts[0]
