"""What only a whole run shows about rule metrics."""

import re
from pathlib import Path

import pytest

from evalbus_shared.domain.errors import InvalidInputError
from tests.support.evals import finish_eval, run_eval, sdk

ADAPTERS_PAGE = Path(__file__).parents[2] / "docs" / "how-to" / "adapters.md"


def spec_with(*metrics):
    return {
        "models": [{"name": "saved", "protocol": "offline"}],
        "tasks": [{"name": "t", "files": ["d.jsonl"], "metrics": metrics}],
    }


async def test_the_documented_adapter_works_and_a_bad_row_costs_only_itself(embedded_platform):
    page = ADAPTERS_PAGE.read_text(encoding="utf-8")
    source = re.search(r"```python\n(# citations\.py.*?)```", page, re.DOTALL)[1]
    rows = [
        {"sources": ["1", "2"], "answer": "As [2] says."},
        {"sources": [], "answer": "No source."},
        {"answer": "This row has no sources."},
    ]
    spec = spec_with({"label": "citations", "adapter": {"file": "citations.py"}})
    spec["models"][0]["field"] = "answer"
    outcome = await run_eval(embedded_platform, spec, {"d.jsonl": rows, "citations.py": source})
    cites, recall = outcome.figure("citations.cites"), outcome.figure("citations.recall")
    assert (cites.value, cites.n, recall.value, recall.n) == (0.5, 2, 0.5, 1)
    assert outcome.run.status == "completed"
    assert "line 7: KeyError" in outcome.samples[2].score_errors["citations"].detail


async def test_bleu_is_sacrebleus_corpus_figure_in_the_references_language(embedded_platform):
    from sacrebleu.metrics import BLEU

    references = ["仓库今天停电，明天恢复。", "请在七天内凭发票退货。"]
    answers = ["仓库今天停电了", "七天内可以凭发票退货。"]
    rows = [{"reference": r, "answer": a} for r, a in zip(references, answers, strict=True)]
    outcome = await run_eval(embedded_platform, spec_with("bleu"), {"d.jsonl": rows})
    expected = BLEU(tokenize="zh", effective_order=True).corpus_score(answers, [references])
    assert outcome.figure("bleu.bleu").value == pytest.approx(expected.score / 100)
    assert "tok:zh" in outcome.report.model_dump_json()


async def test_a_rescore_reads_the_new_metrics_own_column(embedded_platform):
    rows = [{"reference": "yes", "keypoints": ["温度"], "answer": "看温度"}]
    first = await run_eval(embedded_platform, spec_with("accuracy"), {"d.jsonl": rows})
    tasks = [{"name": "t", "metrics": ["intelliqa_keypoint"]}]
    await sdk(embedded_platform).runs.rescore(first.run.id, {"tasks": tasks})
    second = await finish_eval(embedded_platform, first.run.id)
    assert second.figure("intelliqa_keypoint.acc").value == 1


async def test_an_unknown_metric_is_refused_at_submission(embedded_platform):
    rows = [{"reference": "a", "answer": "a"}]
    with pytest.raises(InvalidInputError, match=r"tasks\[0\]\.metrics\[1\].*did you mean 'rouge'"):
        await run_eval(embedded_platform, spec_with("f1", "rogue"), {"d.jsonl": rows})
