import os

import pytest

from mastos.core import hashing
from mastos.core.errors import MachineError
from mastos.core.files import atomic
from mastos.core.workers import run_each


def test_a_failed_write_leaves_the_old_file_and_no_litter(tmp_path):
    def write_half():
        with atomic(tmp_path / "a") as temporary:
            temporary.write_text("ha")
            raise OSError("disk full")

    (tmp_path / "a").write_text("old")
    with pytest.raises(OSError, match="disk full"):
        write_half()
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a", "old")]


def test_the_hash_memo_spares_reading_but_sees_a_change_behind_a_restored_date(tmp_path, monkeypatch):
    monkeypatch.setattr(hashing, "_SETTLING_NS", -1)
    path, memo = tmp_path / "a", tmp_path / "memo.json"
    path.write_text("abc")
    (first,) = hashing.hash_files([path], memo)
    assert first.startswith("ba7816bf")
    with monkeypatch.context() as patch:
        patch.setattr(hashing, "hash_file", None)
        assert hashing.hash_files([path], memo) == [first]
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        path.write_text("xyz")
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert hashing.hash_files([path], memo) != [first]


def test_workers_keep_the_order_and_their_death_is_a_fault_of_the_machine(monkeypatch):
    monkeypatch.setenv("MASTOS_WORKERS", "2")
    assert run_each(abs, [-3, 2, -1, 0], "test") == [3, 2, 1, 0]
    with pytest.raises(MachineError, match="worker process died"):
        run_each(os._exit, [1, 1], "test")


def test_content_reaches_the_disk_before_its_name_does(tmp_path, monkeypatch):
    synced, target = [], tmp_path / "folder"
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append((os.fstat(descriptor).st_ino, target.exists())))
    with atomic(target) as temporary:
        temporary.mkdir()
        (temporary / "a").write_text("new")
    inner, folder, parent = (path.stat().st_ino for path in (target / "a", target, tmp_path))
    assert synced == [(inner, False), (folder, False), (parent, True)]
