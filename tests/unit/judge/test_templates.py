import pytest

from evalbus_judge.graders.template import read_score
from evalbus_judge.verdicts import UnreadableError
from evalbus_shared.domain.specs.judging import GradingSpec

GRADES = {"choices": {"CORRECT": 1, "INCORRECT": 0, "NOT_ATTEMPTED": 0}}
LETTERS = {"choices": {"A": 1, "B": 0}}
CHINESE = {"choices": {"正确": 1, "部分正确": 0.5, "错误": 0}}
YES_NO = {"choices": {"是": 1, "否": 0}}
DIGITS = {"choices": {str(n): n for n in range(1, 6)}}
RATING = {"verdict": r"\[\[(.+?)\]\]", "scale": [1, 10]}


def score(keys, reply, is_cut_off=False):
    return read_score(GradingSpec(template="{{ answer }}", **keys), reply, is_cut_off).figures[
        "score"
    ]


@pytest.mark.parametrize(
    ("keys", "reply", "expected"),
    [
        (GRADES, "INCORRECT", 0),
        (GRADES, "It looks CORRECT at first. Grade: **INCORRECT**.", 0),
        (GRADES, "INCORRECT, though a part is correct.", 0),
        (GRADES, "Correct.", 1),
        (GRADES, "判定为CORRECT。", 1),
        (LETTERS, "B, since it is a Bad Answer", 0),
        (CHINESE, "结论：部分正确", 0.5),
        (CHINESE, "没有错误，回答正确。", 1),
        (YES_NO, "否。理由是答案错了", 0),
        (CHINESE, "非常正确", 1),
        (GRADES, "Spelling does not matter\nCORRECT", 1),
        (LETTERS, "A is my grade", 1),
        (DIGITS, "Score: 4/5", 4),
        (DIGITS, "I give it 3 out of 5.", 3),
        (RATING, "Not [[2]], but Rating: [[8.5]]", 8.5),
        (RATING, "[[７]]", 7),
        (LETTERS | {"verdict": r"GRADE: (\w)"}, "GRADE: B. A better one exists.", 0),
    ],
)
def test_the_last_verdict_counts(keys, reply, expected):
    assert score(keys, reply) == expected


@pytest.mark.parametrize(
    ("keys", "reply"),
    [
        (GRADES, ""),
        (GRADES, "It is CORRECTLY spelt."),
        (GRADES, "The answer is not CORRECT."),
        (GRADES, "I think it is correct, mostly"),
        (CHINESE, "这个回答不正确"),
        (CHINESE, "不完全正确"),
        (CHINESE, "回答不太正确"),
        (GRADES, "It is not really CORRECT"),
        (GRADES, "The reference is CORRECT. Grade: Incorrect"),
        (LETTERS, "B. A different city is named."),
        (DIGITS, "-1"),
        (DIGITS, "4.5"),
        (DIGITS, "15"),
        (RATING, "Rating: 7"),
        (RATING, "[[11]]"),
        (RATING, "[[rating]]"),
        (RATING, "[[nan]]"),
    ],
)
def test_nothing_is_guessed(keys, reply):
    with pytest.raises(UnreadableError):
        score(keys, reply)


def test_a_reply_that_was_cut_off_counts_only_if_it_is_the_verdict_alone():
    assert score(LETTERS, "A", is_cut_off=True) == 1
    with pytest.raises(UnreadableError, match="cut off"):
        score(GRADES, "To be CORRECT it would have to", is_cut_off=True)
