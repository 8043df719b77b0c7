"""Whole runs that score code: with no sandbox, with a remote one, and for pass@k."""

import pytest

from devstack.pandas_environment import pandas_environment
from evalbus import InvalidInputError
from tests.support.evals import run_eval
from tests.support.remote_sandbox import remote_sandbox

PROGRAMS = {
    "right": "def double(x): return 2 * x",
    "wrong": "def double(x): return x",
    "exits": "def double(x): raise SystemExit(0)",
    "loops": "def double(x):\n    while True: pass",
    "unlucky": "def double(x): return x + x  # unlucky",
}


PANDAS = "import pandas as pd\ndef double(x): return pd.Series([x, x]).sum()"


async def run(platform, answers, options=None, **keys):
    metric = {"name": "code", "timeout": 1, **(options or {})}
    task = {"name": "t", "files": ["rows.jsonl"], "metrics": [metric]}
    rows = [
        {"id": id, "test_list": ["assert double(2) == 4"], "answer": PROGRAMS.get(name, name)}
        for id, name in answers
    ]
    spec = {"models": [{"name": "m", "protocol": "offline"}], "tasks": [task], **keys}
    return await run_eval(platform, spec, {"rows.jsonl": rows})


async def test_repeats_give_pass_at_k_and_the_worker_outlives_a_loop(embedded_platform):
    answers = [(1, "loops"), (1, "right"), (2, "exits"), (2, "wrong")]
    result = (await run(embedded_platform, answers, repeats=2)).result()

    assert result.figure("code.passed").value == 0.25
    assert result.figure("code.timed_out").value == 0.25
    assert [result.figure(f"code.pass@{k}").value for k in (1, 2)] == [0.25, 0.5]


async def test_without_bubblewrap_a_run_is_refused(embedded_platform, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InvalidInputError, match=r"metrics\[0\].*install bubblewrap"):
        await run(embedded_platform, [(1, "right")])


@pytest.mark.parametrize(
    ("complaint", "advice"),
    [
        ("Unknown option --size", "older than 0.7"),
        ("setting up uid map: Permission denied", "AppArmor"),
        ("loopback: Failed RTM_NEWADDR: Operation not permitted", "AppArmor"),
        ("No permissions to create new namespace", "in a container"),
    ],
)
async def test_a_bubblewrap_that_cannot_work_is_not_called_missing(
    embedded_platform, monkeypatch, tmp_path, complaint, advice
):
    (tmp_path / "bwrap").write_text(f"#!/bin/sh\necho 'bwrap: {complaint}' >&2\nexit 1\n")
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InvalidInputError, match=f"{complaint}.*{advice}"):
        await run(embedded_platform, [(1, "right")])


async def test_with_no_environments_a_name_is_refused_with_the_setting(embedded_platform):
    with pytest.raises(InvalidInputError, match=r"\[0\]\.python.*nor any.*EVALBUS_CODE_PYTHONS="):
        await run(embedded_platform, [(1, "right")], {"python": "data"})


class TestNamedPythons:
    @pytest.fixture
    def setting_overrides(self, tmp_path):
        return {"code_pythons": f"data={pandas_environment()}, gone={tmp_path / 'gone'}"}

    async def test_a_pandas_problem_is_scored(self, embedded_platform):
        answers = enumerate([PANDAS, PANDAS.replace("sum", "max")])
        outcome = await run(embedded_platform, answers, {"python": "data", "processes": 2})
        assert [line.scores["code"]["passed"] for line in outcome.samples] == [1, 0]

    async def test_what_cannot_be_run_is_refused(self, embedded_platform):
        for options, problem in [
            ({"python": "date"}, r"\.python.*named 'date'.*data.*gone"),
            ({"python": str(pandas_environment())}, r"\.python.*no Python environment named"),
            ({"python": "gone"}, r"\.python.*'gone' does not work.*No such file"),
            ({"processes": 65}, r"\.processes.*64"),
        ]:
            with pytest.raises(InvalidInputError, match=problem):
                await run(embedded_platform, [(1, "right")], options)


class TestRemoteSandbox:
    @pytest.fixture
    def sandbox(self):
        with remote_sandbox(breaks_on="unlucky") as sandbox:
            yield sandbox

    @pytest.fixture
    def setting_overrides(self, sandbox, monkeypatch):
        monkeypatch.setenv("PATH", "")
        return {"code_sandbox_url": sandbox.url, "code_pythons": f"data={pandas_environment()}"}

    async def test_it_runs_a_named_python_and_refuses_to_count_processes(self, embedded_platform):
        outcome = await run(embedded_platform, [(1, PANDAS)], {"python": "data"})
        assert outcome.figure("code.passed").value == 1
        with pytest.raises(InvalidInputError, match=r"\.processes.*SandboxFusion cannot count"):
            await run(embedded_platform, [(1, "right")], {"processes": 1})

    async def test_it_gives_the_same_verdicts_and_its_failure_is_an_error(self, embedded_platform):
        outcome = await run(embedded_platform, enumerate(PROGRAMS))

        *scored, unlucky = outcome.samples
        figures = [tuple(line.scores["code"].values()) for line in scored]
        assert figures == [(1, 0), (0, 0), (0, 0), (0, 1)]
        assert "sandbox failed" in unlucky.error and "code" not in unlucky.scores

    async def test_one_that_is_broken_refuses_the_run(self, embedded_platform, sandbox):
        sandbox.breaks_on = ""
        with pytest.raises(InvalidInputError, match=r"no room left.*EVALBUS_CODE_SANDBOX_URL"):
            await run(embedded_platform, [(1, "right")])
