"""A figure's name as people say it. Files, gates and the API keep the full name."""

import re
from collections.abc import Iterable

from evalbus_shared.messages import say, worded

# By a figure's full name, or by the part after its dot.
_CODES = {
    "accuracy": "figure.accuracy",
    "precision": "figure.precision",
    "recall": "figure.recall",
    "score": "figure.score",
    "pass_rate": "figure.pass_rate",
    "unread": "figure.unread",
    "judge.score": "figure.judge_score",
    "judge.errors": "figure.judge_errors",
    "judge.win_rate": "figure.win_rate",
    "usage.cost": "figure.cost",
    "overall": "figure.overall",
}


def spoken(figure: str, language: str) -> str:
    """Such as "accuracy" for `accuracy.accuracy`, and "exact f1" for `exact.f1`."""
    if figure in _CODES:
        return worded(say(_CODES[figure]), language)
    group, _, name = figure.partition(".")
    word = worded(say(_CODES[name]), language) if name in _CODES else name
    repeats_its_group = name == group or name.startswith(f"{group}_")
    return word if repeats_its_group else f"{group} {word}".strip()


def with_spoken_names(text: str, figures: Iterable[str], language: str) -> str:
    """A stored verdict has their full names."""
    longest_first = sorted(figures, key=len, reverse=True)
    if not longest_first:
        return text
    names = re.compile("|".join(map(re.escape, longest_first)))
    return names.sub(lambda found: spoken(found[0], language), text)
