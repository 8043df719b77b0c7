"""A figure's name as people say it. Plans, reports and the API keep the full name."""

import re
from collections.abc import Iterable

from evalbus_shared.domain.errors import InvalidInputError
from evalbus_shared.domain.figures import member_in, whole_name
from evalbus_shared.domain.messages import say, worded

# By a figure's full name, or by the part after its dot.
_CODES = {
    "accuracy": "figure.accuracy",
    "precision": "figure.precision",
    "recall": "figure.recall",
    "score": "figure.score",
    "pass_rate": "figure.pass_rate",
    "passed": "figure.passed",
    "unread": "figure.unread",
    "errors": "figure.errors",
    "no_claims": "figure.no_claims",
    "agreement": "figure.agreement",
    "kappa": "figure.kappa",
    "agrees": "figure.agrees",
    "caught": "figure.caught",
    "false_alarms": "figure.false_alarms",
    "corrected": "figure.corrected",
    "environment.reward": "figure.reward",
    "conversation.turns": "figure.turns",
    "conversation.calls": "figure.calls",
    "conversation.tool_calls": "figure.tool_calls",
    "conversation.tool_errors": "figure.tool_errors",
    "conversation.unanswered": "figure.unanswered",
    "conversation.max_calls": "figure.max_calls",
    "conversation.cost": "figure.conversation_cost",
    "ifeval.instructions": "figure.instructions",
    "code.passed": "figure.code_passed",
    "retrieval.precision": "figure.retrieval_precision",
    "retrieval.recall": "figure.retrieval_recall",
    "retrieval.mrr": "figure.mrr",
    "retrieval.ndcg": "figure.ndcg",
    "citations.valid": "figure.citations_valid",
    "citations.cited": "figure.cited",
    "judge.score": "figure.judge_score",
    "judge.errors": "figure.judge_errors",
    "judge.win_rate": "figure.win_rate",
    "usage.cost": "figure.cost",
    "overall": "figure.overall",
}
_SCORERS = {"judge": "figure.by_the_judge", "review": "figure.by_the_reviewers"}
_HAN = re.compile("[\u4e00-\u9fff]")


def spoken(figure: str, language: str) -> str:
    """Such as "accuracy" for `accuracy.accuracy`, and "exact f1" for `exact.f1`."""
    if figure in _CODES:
        return worded(say(_CODES[figure]), language)
    if (whole := whole_name(figure)) != figure:
        turn = figure.rpartition("_")[2]
        return worded(say("figure.in_turn", figure=spoken(whole, language), turn=turn), language)
    group, _, name = figure.partition(".")
    if member := member_in(name):
        whole = spoken(f"{group}.score", language)
        return worded(say("figure.by_a_member", figure=whole, judge=member), language)
    word = worded(say(_CODES[name]), language) if name in _CODES else name
    if group in _SCORERS:
        return worded(say(_SCORERS[group], criterion=word), language)
    repeats_its_group = name == group or name.startswith(f"{group}_")
    return word if repeats_its_group else f"{group} {word}".strip()


def full_name(said: str, figures: Iterable[str], place: str) -> str:
    """That of the one figure that is `spoken` so, in either language. Other text is unchanged."""
    known, words = dict.fromkeys(figures), said.strip().casefold()
    if said in known:
        return said
    meant = [name for name in known if words in (spoken(name, e).casefold() for e in ("en", "zh"))]
    if len(meant) > 1:
        raise InvalidInputError(say("run_form.which_figure", said=said, figures=meant), place)
    return meant[0] if meant else said


def with_spoken_names(text: str, figures: Iterable[str], language: str) -> str:
    """A stored verdict has their full names."""
    longest_first = sorted(figures, key=len, reverse=True)
    if not longest_first:
        return text
    names = "|".join(map(re.escape, longest_first))

    def worded_in_place(found: re.Match[str]) -> str:
        """No space stands between two Chinese characters."""
        words = spoken(found["name"], language)
        before = "" if _are_han(text[: found.start()][-1:], words[:1]) else found["before"]
        after = "" if _are_han(words[-1:], text[found.end() :][:1]) else found["after"]
        return before + words + after

    return re.sub(f"(?P<before> ?)(?P<name>{names})(?P<after> ?)", worded_in_place, text)


def _are_han(*letters: str) -> bool:
    return all(map(_HAN.match, letters))
