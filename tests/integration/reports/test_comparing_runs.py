import pytest

from evalbus import InvalidInputError
from evalbus_shared.domain.base import now
from evalbus_shared.domain.leaderboards import Entrant, RankEntrants
from evalbus_shared.domain.runs import GetReportKey
from evalbus_shared.platform.runtime.rpc import ask
from tests.integration.reports.specs import offline, quiz, run, task
from tests.support.evals import run_eval, sdk


async def test_two_runs_compare_as_two_models_of_one_run_do(embedded_platform):
    rows, keys = quiz(80, a=lambda n: n % 8, b=lambda n: n % 2), {"metrics": ["accuracy", "bleu"]}
    both, a, b = [await run(embedded_platform, offline(*m), rows, keys) for m in ("ab", "a", "b")]
    compared = await sdk(embedded_platform).runs.compare(a.run.id, b.run.id)
    expected = [each.model_copy(update={"better": a.run.id}) for each in both.report.comparisons]
    assert (compared.comparisons, compared.notes) == (expected, [])

    other = await run(embedded_platform, offline("a"), [{"reference": "1", "a": "1"}])
    with pytest.raises(InvalidInputError, match="no scored sample in common"):
        await sdk(embedded_platform).runs.compare(a.run.id, other.run.id)


@pytest.mark.parametrize("tasks", [["one"], ["one", "two"]])
async def test_models_that_cannot_be_told_apart_share_a_rank(embedded_platform, tasks):
    rules = {
        "shirker": lambda n: n < 30 or None,
        "weak": lambda n: n >= 68,
        "close": lambda n: n >= 12,
        "best": lambda n: n < 90,
    }
    spec = {"models": offline(*rules), "tasks": [task(name=name) for name in tasks]}
    run_id = (await run_eval(embedded_platform, spec, {"rows.jsonl": quiz(100, **rules)})).run.id
    bus = embedded_platform.backends.bus
    request = RankEntrants(
        primary=None,
        entrants=[
            Entrant(model=model, run=run_id, offline=True, attempts=1, finished_at=now())
            for model in rules
        ],
        reports={run_id: await ask(bus, GetReportKey(workspace="default", run=run_id))},
    )
    rows = (await ask(bus, request)).items
    assert [(row.model, row.rank, row.value) for row in rows] == [
        ("best", 1, 0.9),
        ("close", 1, 0.88),
        ("weak", 3, 0.32),
        ("shirker", 3, 0.3),
    ]
    assert [figure.errors for figure in rows[-1].figures] == [70] * len(tasks)
    assert all(row.low < row.value < row.high for row in rows)
