"""BLEU is a figure of a whole corpus, so a sample gives the counts that the reporter sums."""

import re
from collections.abc import Collection
from functools import cache
from typing import Any, NamedTuple

from evalbus_scorer.metrics.base import Figures
from evalbus_shared.specs.judging import Language


class BleuSample(NamedTuple):
    """`counts` are the answer's length, the reference's, four matches and four totals."""

    figures: Figures
    counts: list[int]
    signature: str


def bleu(references: list[str], answer: str, *, language: Language | None = None) -> BleuSample:
    """sacrebleu's corpus BLEU over 100, with effective order."""
    result = _scorer(language, len(references)).sentence_score(answer, references)
    _forget_texts()
    return BleuSample(
        figures={"bleu": min(result.score / 100, 1.0)},  # rounding can carry it just past 1
        counts=[result.sys_len, result.ref_len, *result.counts, *result.totals],
        signature=str(_scorer(language, len(references)).get_signature()),
    )


def common_signature(signatures: Collection[str]) -> str:
    """Samples differ only in their number of references, which sacrebleu then calls `var`."""
    signature = next(iter(signatures))
    return signature if len(signatures) == 1 else re.sub(r"nrefs:\d+", "nrefs:var", signature)


@cache
def _scorer(language: Language | None, references: int) -> Any:
    """A scorer remembers its last number of references for the signature, so each has its own."""
    from sacrebleu.metrics import BLEU

    return BLEU(tokenize="zh" if language == "zh" else "13a", effective_order=True)


def _forget_texts() -> None:
    """Each of sacrebleu's tokenizers would keep its last 65,536 texts in memory."""
    from sacrebleu.tokenizers.tokenizer_13a import Tokenizer13a
    from sacrebleu.tokenizers.tokenizer_re import TokenizerRegexp
    from sacrebleu.tokenizers.tokenizer_zh import TokenizerZh

    for tokenizer in (Tokenizer13a, TokenizerRegexp, TokenizerZh):
        tokenizer.__call__.cache_clear()
