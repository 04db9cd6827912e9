"""The kernel cache is disposable: any trouble with it only costs a compile."""

import os
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest

from scanforge._backends import disk_cache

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
