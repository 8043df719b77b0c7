import asyncio
import os
import subprocess
import sys
import time
from functools import partial

import psutil
import pytest

from evalbus_shared.platform.process.cpu import compute, release_processes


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


async def test_releasing_ends_work_that_was_given_up():
    child = psutil.Process(await compute(os.getpid, heavy=True))
    endless = [
        asyncio.create_task(compute(partial(time.sleep, 3600), heavy=True)) for _ in range(20)
    ]
    await asyncio.sleep(0)
    for task in endless:
        task.cancel()
    await asyncio.gather(*endless, return_exceptions=True)
    release_processes()
    assert not child.is_running()


def test_children_do_not_run_the_users_script_and_end_when_it_is_killed(tmp_path):
    script = tmp_path / "unguarded.py"
    script.write_text(
        "import asyncio, os\n"
        "from evalbus_shared.platform.process.cpu import compute\n"
        "print('started', flush=True)\n"
        "print(asyncio.run(compute(os.getpid, heavy=True)), flush=True)\n"
        "input()\n"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, script], **pipes) as parent:
        assert parent.stdout.readline() == b"started\n"
        assert int(parent.stdout.readline()) != parent.pid
        parent.kill()
        # The children share this pipe, so it ends only once they have all gone.
        assert parent.stdout.read() == b""
