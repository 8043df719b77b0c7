import pytest

from evalbus_scorer.metrics.hybrid import CHECK_TYPES, known_type
from tests.support.scoring import figures_of

# A type and a check, then answers that pass and answers that fail.
RULES = [
    ("Single Choice", "B", ["选B，就是B", "I think it is (B).", "Ｂ"], ["AB", "Because", "C"]),
    ("多选项", "A,C", ["A和C", "B不对。最终答案：CA", "FINAL ANSWER: A and C"], ["A、B、C", "无"]),
    ("多选项", "B|E", ["最终答案：BE", "最终答案：b、e"], ["最终答案：e"]),
    ("单词条", "US|美国", ["in the ＵＳ"], ["because"]),
    ("不包含关键词", "['退款', '赔偿']", ["换货"], ["可以赔偿"]),
    ("包含关键词", "[1]", ["见[1]"], ["见1"]),
    ("不包含关键词", "AI", ["He said so"], ["作为AI"]),
    ("single entry", "房地产 | Real estate", ["real estate, surely"], ["地产"]),
    ("solution selection", "方案二｜方案2", ["选方案2"], ["方案"]),
    ("multiple entries", "['tea', 'milk']", ["milk and tea"], ["tea"]),
    ("tool name selection", '["search", "calc"]', ["calc(search())"], ["calc"]),
    ("多词条", "红茶", [], ["红茶"]),
    ("single value", "6", ["6.0", "6 times 1 is 6", "6×1 = **6**"], ["-6", "1/6", "6 this 6"]),
    ("单数值", "1200", ["共1,200元"], ["1,200,000"]),
    ("multiple value", "[100,200]", ["200，100"], ["100", "100、200、200"]),
    ("多数值", "[1/2，-3]", ["0.5和-3"], ["0.5和3"]),
    (
        "single choice-format compliance",
        "C",
        [" C ", "A? Final Answer: C"],
        ["C对", "C 最终答案："],
    ),
    ("single entry - format compliance", "债券|国债", ["国债。", "最终答案：是债券"], ["是债券"]),
    ("single value-format compliance", "0.5", ["1/2", "最终答案：1 最终答案：.5"], ["是0.5"]),
    ("contains keywords", "a1||b2", ["B2 A1"], ["a1"]),
    ("not contains keywords", "退款|", ["换货"], ["可以退款", " "]),
    ("choice compliance", "A", ["E\n"], ["a", "AB", "A."]),
]


@pytest.mark.parametrize(("check_type", "check", "passing", "failing"), RULES)
def test_rules(check_type, check, passing, failing):
    row = {"check_type": check_type, "check": check}
    for answer in passing:
        assert figures_of("hybrid", row, answer) == {"score": 5, "pass_rate": 1}, answer
    for answer in failing:
        assert figures_of("hybrid", row, answer) == {"score": 1, "pass_rate": 0}, answer


@pytest.mark.parametrize(("check_type", "check"), [("单选项", " "), ("作文", "x"), (None, "B")])
def test_other_rows_are_left_to_the_judge(check_type, check):
    assert figures_of("hybrid", {"check_type": check_type, "check": check}, "B") == {}


def test_each_of_the_fourteen_types_is_known_by_all_its_names():
    assert len(CHECK_TYPES) == 14
    for kind in CHECK_TYPES:
        assert {known_type(name, "x") for name in (kind.chinese, kind.english, kind.name)} == {kind}
