"""Metrics that compare the answer's text or tokens with the reference's."""

from collections import Counter
from collections.abc import Hashable, Iterable
from itertools import pairwise
from typing import NamedTuple

from pydantic import JsonValue

from evalbus_scorer.metrics.base import Figures
from evalbus_scorer.metrics.cells import accepted_texts
from evalbus_scorer.metrics.text import bare, tokens
from evalbus_shared.text.replies import as_text

_RECALL_WEIGHT = 2  # the beta of `f1_r`


class Overlap(NamedTuple):
    """How many items are shared, in the reference, and in the answer."""

    shared: int
    expected: int
    given: int

    @property
    def precision(self) -> float:
        return self.shared / self.given if self.shared else 0.0

    @property
    def recall(self) -> float:
        return self.shared / self.expected if self.shared else 0.0

    def f_measure(self, beta: float = 1) -> float:
        if not self.shared:
            return 0.0
        return (1 + beta**2) * self.shared / (beta**2 * self.expected + self.given)


def multiset_overlap(expected: Iterable[Hashable], given: Iterable[Hashable]) -> Overlap:
    wanted, found = Counter(expected), Counter(given)
    shared = sum(min(wanted[item], found[item]) for item in wanted.keys() & found.keys())
    return Overlap(shared, wanted.total(), found.total())


def rouge_l(expected: list[str], given: list[str]) -> float:
    from rapidfuzz.distance import LCSseq

    return Overlap(LCSseq.similarity(expected, given), len(expected), len(given)).f_measure()


def f_scores(references: list[list[str]], given: list[str]) -> Figures:
    """AnyDATA's two token figures, each against the reference that suits it best."""
    overlaps = [multiset_overlap(expected, given) for expected in references]
    return {
        "f1_score": max(overlap.f_measure() for overlap in overlaps),
        "f1_r": max(overlap.f_measure(_RECALL_WEIGHT) for overlap in overlaps),
    }


def exact_texts(reference: JsonValue) -> list[str]:
    """A reference that looks like a list may also be the very text that is asked for."""
    texts = accepted_texts(reference)
    if isinstance(reference, list) and any(isinstance(item, str) for item in reference):
        return texts
    return texts if texts == [reference] else [*texts, as_text(reference)]


def accuracy(references: list[str], answer: str) -> Figures:
    """Equal after trimming, folding case and width, and dropping a closing full stop."""
    return {"accuracy": bool(answer.strip()) and bare(answer) in map(bare, references)}


def f1(references: list[str], answer: str) -> Figures:
    """Overlap of the answer's tokens with the reference's, in any order."""
    given = tokens(answer)
    overlaps = (multiset_overlap(tokens(reference), given) for reference in references)
    best = max(overlaps, key=Overlap.f_measure)
    return {"f1": best.f_measure(), "precision": best.precision, "recall": best.recall}


def rouge(references: list[str], answer: str) -> Figures:
    """F-measures of shared tokens, shared pairs and the longest common subsequence."""
    given, accepted = tokens(answer), [tokens(reference) for reference in references]
    singles = (multiset_overlap(expected, given) for expected in accepted)
    pairs = (multiset_overlap(pairwise(expected), pairwise(given)) for expected in accepted)
    return {
        "rouge_1": max(overlap.f_measure() for overlap in singles),
        "rouge_2": max(overlap.f_measure() for overlap in pairs),
        "rouge_l": max(rouge_l(expected, given) for expected in accepted),
    }


def match(ideals: list[str], answer: str) -> Figures:
    """The trimmed answer starts with an ideal, in the same letter case."""
    return {"accuracy": answer.strip().startswith(tuple(ideal.strip() for ideal in ideals))}


def fuzzy_match(references: list[str], answer: str) -> Figures:
    """The answer contains the reference, or is more than half of it."""
    given, accepted = tokens(answer), [tokens(reference) for reference in references]
    right = any(
        _contains(given, expected)
        or (2 * len(given) > len(expected) and _contains(expected, given))
        for expected in accepted
    )
    return {"accuracy": right, **f_scores(accepted, given)}


def _contains(whole: list[str], part: list[str]) -> bool:
    return bool(part) and f" {' '.join(part)} " in f" {' '.join(whole)} "
