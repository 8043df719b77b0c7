"""Figures, as people say them."""

import pytest

from evalbus_shared.views.figure_names import spoken, with_spoken_names


@pytest.mark.parametrize(
    ("figure", "english", "chinese"),
    [
        ("accuracy.accuracy", "accuracy", "准确率"),
        ("exact.f1", "exact f1", "exact f1"),
        ("accuracy.accuracy_turn_2", "accuracy in turn 2", "准确率（第 2 轮）"),
        ("review.tone", "reviewers' tone", "评审员：tone"),
        ("conversation.tool_calls", "tool calls", "工具调用次数"),
        ("grounded.no_claims", "grounded answers without a claim", "grounded 无论断的回答数"),
    ],
)
def test_a_figure_is_named_in_both_languages(figure, english, chinese):
    assert (spoken(figure, "en"), spoken(figure, "zh")) == (english, chinese)


def test_a_chinese_name_joins_its_sentence_without_spaces():
    verdict = "new 的 accuracy.accuracy 为 95%"

    assert with_spoken_names(verdict, ["accuracy.accuracy"], "zh") == "new 的准确率为 95%"
