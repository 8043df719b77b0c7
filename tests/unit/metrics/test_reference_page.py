"""The reference page is held to the code. To get its table, run this file with `python`."""

from pathlib import Path

from evalbus_scorer.metrics.hybrid import CHECK_TYPES
from evalbus_scorer.metrics.intelliqa import REFUSALS
from evalbus_scorer.metrics.registry import BUILT_IN, list_metrics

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
    page = " ".join(PAGE.read_text(encoding="utf-8").split())
    names = [name for kind in CHECK_TYPES for name in (kind.chinese, kind.english)]
    assert [name for name in (*names, *REFUSALS) if name not in page] == []


if __name__ == "__main__":
    print(table())
