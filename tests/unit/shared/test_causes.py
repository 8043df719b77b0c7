"""A cause reads as itself in English, so what a user sees is what they filter by."""

import pytest

from evalbus_shared.domain.messages import entries, worded
from evalbus_shared.domain.scores import cause_text


def test_every_built_in_cause_is_its_own_english():
    assert [cause_text(cause) for cause in entries("why")] == list(entries("why"))


@pytest.mark.parametrize(
    ("cause", "chinese"),
    [
        ("syntax error", "语法错误"),
        ("missing module: numpy", "缺少模块：numpy"),
        ("too {rude}: really", "too {rude}: really"),
    ],
)
def test_a_cause_in_chinese(cause, chinese):
    assert (cause_text(cause), worded(cause_text(cause), "zh")) == (cause, chinese)
