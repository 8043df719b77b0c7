"""Shows that metrics and the judge's parser take linear time on text that is built to hurt.

Run `python -m benchmarks.megabyte`. For each reader it prints its slowest text at a megabyte, and
how many times longer that took than a quarter of it: about 4 is linear, and 16 would be quadratic.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from evalbus_judge.verdicts import ScoreForm, UnreadableError
from evalbus_scorer.metrics.hybrid import CHECK_TYPES
from evalbus_scorer.metrics.registry import BUILT_IN
from evalbus_shared.domain.text.replies import read_reply

MEGABYTE = 2**20

UNITS = [
    *("1", "1,", "1,000", "1.", "1 ", "1/", "-", " ", "\n", "a", "A", "A,", "A ", "a. ", "*", "("),
    *("答案", "答案是", "答案是1+", "最终答案", "answer is ", "answer: I think ", "#", "\\boxed{"),
    *("\\frac{", "{", '{"', '{"\\"', '{"a":', '{"score":1}', "[", "'", "“", "```", "<think>"),
    *("龘", "仓库今天停电。", "\u0323\u0301", "½", "，"),
    *("#### A b", "A\n", "1，000", "1²", "9^99 ", "√1", "1万", '"a":1,', '{"a":{"b":"'),
]
REFERENCES = {
    "choice": "BD",
    "model_ie": '[{"o_text": "a"}]',
    "kbqa_intent": '[["a"]]',
}


def readers() -> dict[str, Callable[[str], object]]:
    found: dict[str, Callable[[str], object]] = {"reasoning": read_reply, "verdict": _read_verdict}
    for name, metric in BUILT_IN.items():
        if metric.expects == "reference" and name != "math":  # which has a time limit
            expected = metric.read_reference(REFERENCES.get(name, "仓库 a 1"))
            options = {"language": "zh"} if "language" in metric.options.model_fields else {}
            found[name] = partial(metric.score, expected, **options)
    for kind in {kind.rule: kind for kind in CHECK_TYPES}.values():
        found[f"hybrid, {kind.english}"] = partial(kind.rule, "['1']")
    return found


def _read_verdict(text: str) -> None:
    for reply in (text, f"{{{text}}}"):
        with suppress(UnreadableError):
            ScoreForm(["score"], 1, 5).read(reply)


def seconds(read: Callable[[str], object], unit: str, size: int) -> float:
    text = unit * (size // len(unit.encode()))
    start = time.process_time()
    read(text)
    return time.process_time() - start


def main() -> None:
    for name, read in readers().items():
        read("warm up 预热")
        slowest = max(UNITS, key=partial(seconds, read, size=MEGABYTE // 32))
        quarter, whole = seconds(read, slowest, MEGABYTE // 4), seconds(read, slowest, MEGABYTE)
        print(f"{name:42}{whole:6.2f} s {whole / quarter:5.1f} times   {slowest!r}")


if __name__ == "__main__":
    main()
