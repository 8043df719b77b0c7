"""ROUGE-L on pairs of 300 tokens, tokenising included, against rouge-score.

Run `python -m benchmarks.rouge`. It exits 1 if the figures differ or the target is missed.
"""

import math
import random
import string
import sys
import time
from collections.abc import Callable

from rouge_score.rouge_scorer import RougeScorer

from evalbus_scorer.metrics.overlap import rouge_l
from evalbus_scorer.metrics.text import tokens

PAIRS = 200
TOKENS = 300
TARGET = 30


def make_pairs() -> list[tuple[str, str]]:
    """Words of Zipf's distribution, with capitals and punctuation for the tokenisers to remove."""
    rng = random.Random(0)
    words = ["".join(rng.choices(string.ascii_letters, k=rng.randint(2, 9))) for _ in range(2000)]
    weights = [1 / rank for rank in range(1, len(words) + 1)]

    def text() -> str:
        chosen = rng.choices(words, weights, k=TOKENS)
        return "".join(word + rng.choice([" ", " ", " ", ", ", ". "]) for word in chosen)

    return [(text(), text()) for _ in range(PAIRS)]


def measure(score: Callable[[str, str], float]) -> tuple[list[float], float]:
    pairs = make_pairs()
    score(*pairs[0])  # imports are not part of it
    start = time.process_time()
    scores = [score(reference, answer) for reference, answer in pairs]
    return scores, (time.process_time() - start) / len(pairs)


def main() -> None:
    peer = RougeScorer(["rougeL"])
    theirs, their_time = measure(lambda *pair: peer.score(*pair)["rougeL"].fmeasure)
    ours, our_time = measure(lambda reference, answer: rouge_l(tokens(reference), tokens(answer)))
    same = all(map(math.isclose, ours, theirs))
    ratio = their_time / our_time
    print(f"rouge-score {their_time * 1000:.2f} ms a pair, evalbus {our_time * 1000:.3f} ms")
    print(f"{ratio:.0f} times as fast (target {TARGET}); same figures: {same}")
    sys.exit(0 if same and ratio >= TARGET else 1)


if __name__ == "__main__":
    main()
