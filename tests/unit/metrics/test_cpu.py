import os
import subprocess
import sys
from functools import partial

import psutil
import pytest

from evalbus_scorer.cpu import compute, release_processes


@pytest.fixture(autouse=True)
def _no_children_left():
    yield
    release_processes()


async def test_only_heavy_work_leaves_the_process():
    assert await compute(os.getpid, heavy=False) == os.getpid()
    assert await compute(os.getpid, heavy=True) != os.getpid()


async def test_work_goes_on_after_a_child_dies():
    child = await compute(os.getpid, heavy=True)
    psutil.Process(child).kill()
    assert await compute(partial(pow, 2, 5), heavy=True) == 32


def test_children_end_when_their_parent_is_killed():
    script = (
        "import asyncio, os; from evalbus_scorer.cpu import compute;"
        "print(asyncio.run(compute(os.getpid, heavy=True)), flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as parent:
        assert int(parent.stdout.readline()) != parent.pid
        parent.kill()
        # The children share this pipe, so it ends only once they have all gone.
        assert parent.stdout.read() == b""
