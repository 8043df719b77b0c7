"""A model's text as HTML: with its differences from other texts marked, or as Markdown."""

import re
from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter

from markupsafe import Markup, escape
from rapidfuzz.distance import Indel

from evalbus_gateway.console.markdown import UNSPACED, rendered

# Comparing takes the square of the length, and a page should not keep the gateway busy.
_LONGEST_TREATED = 30_000
_MOST_COMPARED_WITH = 150_000

# Chinese and Japanese have no spaces, so there each character counts as a word.
_PIECE = re.compile(rf"[0-9]+(?:[.,][0-9]+)+|[^\W{UNSPACED}]+|\s+|.", re.DOTALL)


def is_too_long(text: str, others: Sequence[str] = ()) -> bool:
    """To be rendered, or to be compared with those others."""
    longest = max(map(len, [text, *others]))
    return longest > _LONGEST_TREATED or sum(map(len, others)) > _MOST_COMPARED_WITH


def with_differences(text: str, others: Sequence[str]) -> Markup:
    """What any of the others lacks is marked."""
    pieces = _PIECE.findall(text)
    differs = [False] * len(pieces)
    for other in others:
        for edit in Indel.editops(pieces, _PIECE.findall(other)):
            if edit.tag == "delete":
                differs[edit.src_pos] = True
    for place in range(1, len(pieces) - 1):  # A phrase is one mark, from word to word.
        if pieces[place] == " " and (differs[place - 1] or differs[place + 1]):
            differs[place] = differs[place - 1] and differs[place + 1]
    runs = groupby(zip(differs, pieces, strict=True), itemgetter(0))
    return Markup().join(
        Markup("<mark>{}</mark>" if is_marked else "{}").format("".join(each for _, each in run))
        for is_marked, run in runs
    )


def with_matches(text: str, search: str) -> Markup:
    """What was searched for is marked."""
    phrase = r"\s+".join(map(re.escape, search.split()))
    first, *others = re.split(f"({phrase})", text, flags=re.I) if phrase else [text]
    pairs = zip(others[::2], others[1::2], strict=True)
    return escape(first) + Markup().join(
        Markup("<mark>{}</mark>{}").format(*pair) for pair in pairs
    )


def as_markdown(text: str) -> Markup:
    if is_too_long(text):
        return Markup('<div class="text">{}</div>').format(text)
    return Markup('<div class="markdown">{}</div>').format(Markup(rendered(text)))
