"""Children together stay below their container's limit. The cgroup's files are the test's."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import psutil
import pytest

from evalbus_shared.platform.process import children, memory
from evalbus_shared.platform.process.cpu import ChildLostError, call_apart, release_processes
from tests.support.command import wait_until

MB = 2**20
V1 = {
    "memory/memory.stat": "rss 1\ntotal_cache 900\ntotal_rss 30\ntotal_rss_huge 7\ntotal_shmem 4\n"
}
V2 = {"memory.stat": "anon 30\nfile 900\nshmem 4\nanon_thp 7\n"}


def hold(mb, log, until=None):
    held = b"x" * (mb * MB)
    with log.open("a") as file:
        file.write(".")
    while not (until and until.exists()):
        time.sleep(0.01)
    return len(held) // MB


def in_a_child_of_its_own(work):
    return call_apart(work, 2**30)


@pytest.mark.parametrize(
    ("files", "limit"),
    [
        (V2 | {"memory.max": "1024\n"}, 1024),
        (V2 | {"memory.max": "max\n"}, None),
        (V1 | {"memory/memory.limit_in_bytes": "1024\n"}, 1024),
        (V1 | {"memory/memory.limit_in_bytes": "9223372036854771712\n"}, None),
    ],
)
def test_both_versions_of_cgroups_are_read(files, limit, tmp_path, monkeypatch):
    (tmp_path / "memory").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(memory, "_CGROUP", tmp_path)
    assert (memory.container_bytes(), memory.used_bytes()) == (limit, 34)


@pytest.fixture
def own_watcher(monkeypatch):
    """A watcher keeps its limit, so none may come from an earlier test or stay for a later one."""

    def end_the_watch():
        release_processes()
        wait_until(lambda: not children._guard._is_watching)

    end_the_watch()
    yield
    end_the_watch()


def test_the_largest_child_is_killed_and_the_others_go_on(tmp_path, monkeypatch, own_watcher):
    def used_bytes():
        statuses = (memory._of_process(each.pid, "status") for each in me.children(recursive=True))
        return 1024 * sum(memory._number(status, "RssAnon:") for status in statuses)

    me, done = psutil.Process(), tmp_path / "done"
    before = used_bytes()
    monkeypatch.setattr(memory, "container_bytes", lambda: 500 * MB)
    monkeypatch.setattr(memory, "used_bytes", lambda: used_bytes() - before)
    with ThreadPoolExecutor() as threads:
        small = threads.submit(call_apart, partial(hold, 20, tmp_path / "small", done), None)
        large = partial(in_a_child_of_its_own, partial(hold, 450, tmp_path / "large", done))
        try:
            with pytest.raises(ChildLostError):
                call_apart(large, None)
        finally:
            done.touch()
        assert small.result() == 20
    assert (tmp_path / "small").read_text() == "."
