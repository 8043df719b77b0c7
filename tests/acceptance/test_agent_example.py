"""examples/agent, as its comments say to run it."""

import shutil
import sys
from pathlib import Path

import evalbus
from devstack.processes import Process, free_port, listens

EXAMPLE = Path(__file__).parents[2] / "examples" / "agent"


def test_it_finds_the_stand_ins_one_fault(tmp_path):
    port, folder = free_port(), shutil.copytree(EXAMPLE, tmp_path / "agent")
    file = folder / "eval.yaml"
    file.write_text(file.read_text().replace("9100", str(port)))
    command = [sys.executable, str(folder / "server.py"), str(port)]

    with Process(command, tmp_path / "server.log", lambda: listens(port)):
        report = evalbus.run(file, data=tmp_path / "store")

    [result] = report.results
    assert (result.figure("environment.reward").value, result.errors) == (5 / 6, 0)
    assert (report.notes, report.tasks[0].notes) == ([], [])
