import os
import time

import pytest

from qlab_numba import disk_cache


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    disk_cache._folder.cache_clear()
    disk_cache.write("name", b"code")
    yield tmp_path / "qlab-numba"
    disk_cache._folder.cache_clear()


def leave_folder(root, name, days_ago):
    (root / name).mkdir()
    (root / name / "code").touch()
    os.utime(root / name, (time.time() - days_ago * 24 * 3600,) * 2)


@pytest.mark.parametrize(
    ("ages", "kept"), [((1, 2, 3, 4, 5), "012"), ((40, 29, 31), "1"), ((), "")]
)
def test_pruning_keeps_three_other_versions_for_a_month(root, ages, kept):
    (own,) = root.iterdir()
    os.utime(own, (0, 0))
    for digit, age in enumerate(ages):
        leave_folder(root, str(digit) * 16, age)
    disk_cache.prune()
    assert {folder.name for folder in root.iterdir()} == {own.name, *(d * 16 for d in kept)}
    assert disk_cache.read("name") == b"code"
    assert own.stat().st_mtime > 0  # or the next version would take it for unused


def test_pruning_leaves_what_is_not_its_own(root):
    leave_folder(root, "my notes", 400)
    leave_folder(root.parent, "0" * 16, 400)
    disk_cache.prune()
    assert (root / "my notes/code").exists()
    assert (root.parent / ("0" * 16) / "code").exists()
