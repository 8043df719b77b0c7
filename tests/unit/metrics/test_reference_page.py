"""The reference page is held to the code. To get its table, run this file with `python`."""

import ast
import re
import tomllib
from pathlib import Path

from evalbus_scorer.metrics.hybrid import CHECK_TYPES
from evalbus_scorer.metrics.instructions import CHECKERS
from evalbus_scorer.metrics.intelliqa import REFUSALS
from evalbus_scorer.metrics.registry import BUILT_IN, list_metrics
from evalbus_shared.domain.messages import FOLDER, entries
from tests.support.source import modules

PAGE = Path(__file__).parents[3] / "docs" / "reference" / "metrics.md"


def table():
    lines = ["| Metric | Rule | Figures | Own column | Options |", "|---|---|---|---|---|"]
    for info in list_metrics()[: len(BUILT_IN)]:
        figures = ", ".join(figure.name for figure in info.figures)
        cells = [
            f"`{info.name}`",
            info.summary,
            figures,
            info.column or "",
            ", ".join(info.options),
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def test_the_table_is_the_registrys():
    assert f"\n\n{table()}\n\n" in PAGE.read_text(encoding="utf-8")


def test_every_check_type_and_refusal_phrase_is_named():
    page = " ".join(PAGE.with_name("anydata-and-modelarts.md").read_text(encoding="utf-8").split())
    names = [name for kind in CHECK_TYPES for name in (kind.chinese, kind.english)]
    assert [name for name in (*names, *REFUSALS) if name not in page] == []


def causes_of_rules():
    """The catalogue has the judges' after them."""
    text = (FOLDER / "why.toml").read_text(encoding="utf-8")
    return tomllib.loads(text.partition("# Judges")[0]).keys()


def test_the_table_of_causes_is_the_catalogues():
    rows = PAGE.read_text(encoding="utf-8").partition("| Metric | Cause |")[2].partition("\n\n")[0]
    cells = " ".join(row.split("|")[2] for row in rows.split("\n")[1:])
    listed = set(re.findall(r"`([^`]+?)(?:: [A-Z]+)?`", cells))
    assert listed | CHECKERS.keys() == causes_of_rules()


def test_every_cause_that_a_metric_spells_out_is_in_the_catalogue():
    calls = (n for tree in modules().values() for n in ast.walk(tree) if isinstance(n, ast.Call))
    causes = {
        node.value
        for call in calls
        if getattr(call.func, "id", "") == "Fault" and not isinstance(call.args[0], ast.JoinedStr)
        for node in ast.walk(call.args[0])
        if isinstance(node, ast.Constant) and node.value and ":" not in node.value
    }
    assert len(causes) > 40 and causes - entries("why").keys() == set()


if __name__ == "__main__":
    print(table())
