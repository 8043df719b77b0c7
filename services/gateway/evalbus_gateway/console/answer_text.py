"""A model's text as HTML: with its differences from other texts marked, or as Markdown."""

import re
from collections.abc import Sequence
from functools import cache
from itertools import groupby
from operator import itemgetter

from markdown_it import MarkdownIt
from markdown_it.rules_core import StateCore
from markupsafe import Markup, escape
from rapidfuzz.distance import Indel

# Comparing takes the square of the length, and a page should not keep the gateway busy.
_LONGEST_TREATED = 30_000
_MOST_COMPARED_WITH = 150_000

# Chinese and Japanese have no spaces, so there each character counts as a word.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
_PIECE = re.compile(rf"[0-9]+(?:[.,][0-9]+)+|[^\W{_UNSPACED}]+|\s+|.", re.DOTALL)
_WEB_ADDRESS = re.compile("https?://", re.IGNORECASE)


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
    first, *others = re.split(f"({re.escape(search)})", text, flags=re.I) if search else [text]
    pairs = zip(others[::2], others[1::2], strict=True)
    return escape(first) + Markup().join(
        Markup("<mark>{}</mark>{}").format(*pair) for pair in pairs
    )


def as_markdown(text: str) -> Markup:
    """HTML in it stays text, an image becomes a link, and a link can lead only to the web."""
    if is_too_long(text):
        return Markup('<div class="text">{}</div>').format(text)
    return Markup('<div class="markdown">{}</div>').format(Markup(_parser().render(text)))


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:  # noqa: N802
        return _WEB_ADDRESS.match(url) is not None


@cache
def _parser() -> MarkdownIt:
    parser = _Parser("js-default", {"html": False, "breaks": True}).disable("image")
    parser.core.ruler.push("fit_into_the_page", _fit_into_the_page)
    return parser


def _fit_into_the_page(state: StateCore) -> None:
    for token in state.tokens:
        token.attrs.pop("style", None)  # A column's alignment, which the page's policy forbids.
        if token.type in ("heading_open", "heading_close"):
            token.tag = "h4"  # Under the model's name, whatever level it took.
        for child in token.children or []:
            if child.type == "link_open":
                child.attrs |= {"target": "_blank", "rel": "noreferrer"}
