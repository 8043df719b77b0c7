"""AnyDATA's metrics for question answering, where giving no answer can be right."""

import re
from collections.abc import Callable, Iterable
from typing import Annotated, NamedTuple

from pydantic import Field, JsonValue, StringConstraints

from evalbus_scorer.metrics.base import Asked, Fault, Figures, UnscorableError, scored
from evalbus_scorer.metrics.cells import scalar_text, shown, shown_all, structured
from evalbus_scorer.metrics.overlap import best_overlap, f_scores, rouge_l
from evalbus_scorer.metrics.text import fold, tokens
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.outputs import Score

Phrase = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
Phrases = Annotated[tuple[Phrase, ...], Field(max_length=200)]

REFUSALS = (
    *("无法回答", "不能回答", "无法解答", "无法确定", "无法找到", "不知道", "我不知道"),
    *("没有找到", "未找到", "找不到答案", "没有相关信息", "无答案", "没有答案"),
    *("无法提供", "我不清楚", "没有足够的信息", "没有提到相关", "未提及相关"),
    *("I don't know", "I do not know", "cannot answer", "can't answer", "can not answer"),
    *("unable to answer", "cannot be answered", "no answer", "unanswerable"),
    *("I could not find", "I couldn't find", "I cannot find", "I can't find"),
    *("not able to answer", "not enough information"),
    *("don't have enough information", "do not have enough information"),
)

_MAX_DEPTH = 100
_OPERATORS = {"$and": all, "$or": any}
_SENTENCE_END = re.compile(r"[。!?\n]|(?<!\d)\.\s")
_BROKEN_TREE = re.compile(r"\s*[\[{].*\$(?:and|or)", re.DOTALL)


class Keypoints(NamedTuple):
    """Folded keywords and further trees, of which `all` or `any` must hold."""

    combine: Callable[[Iterable[bool]], bool]
    parts: list["Keypoints | str"]

    def hold_in(self, answer: str) -> bool:
        return self.combine(
            part in answer if isinstance(part, str) else part.hold_in(answer) for part in self.parts
        )

    def missing_from(self, answer: str) -> list[str]:
        """The keywords of the branches that do not hold."""
        if self.hold_in(answer):
            return []
        missing: list[str] = []
        for part in self.parts:
            if isinstance(part, Keypoints):
                missing += part.missing_from(answer)
            elif part not in answer:
                missing.append(part)
        return missing

    def keywords(self) -> list[str]:
        nested = ([part] if isinstance(part, str) else part.keywords() for part in self.parts)
        return [keyword for keywords in nested for keyword in keywords]


def read_keypoints(reference: JsonValue) -> Keypoints:
    tree = structured(reference)
    if isinstance(tree, str) and _BROKEN_TREE.match(tree):
        raise UnscorableError(say("metric.keypoints_not_json", keypoints=shown(tree)))
    return _tree("$and", tree, depth=0)


def intelliqa_keypoint(
    keypoints: Keypoints, answer: str, *, refusal_phrases: Phrases = REFUSALS
) -> Score:
    """The answer holds a tree of keywords, or rightly gives no answer."""
    expected = bool(_real_answers(keypoints.keywords(), refusal_phrases))
    given = _gives_an_answer(answer, refusal_phrases)
    right = (given and keypoints.hold_in(fold(answer))) if expected else not given
    figures = {"acc": right, **_answering_figures(answer, expected, given)}
    if given:
        figures["model_predicts_an_answer"] = right
    if expected:
        figures["ground_truth_have_an_answer"] = right
    if right or not (expected and given):
        return scored(figures, _fault_of_answering(answer, expected, given))
    missing = shown_all(keypoints.missing_from(fold(answer)))
    return scored(figures, Fault("missing keyword", say("reason.lacks", missing=missing)))


def intelliqa_answer(
    references: list[str], answer: str, *, refusal_phrases: Phrases = REFUSALS
) -> Score:
    """Overlap with the reference, and how well the model knows when to give no answer."""
    accepted = [tokens(reference) for reference in _real_answers(references, refusal_phrases)]
    expected, answered = bool(accepted), _gives_an_answer(answer, refusal_phrases)
    figures = _answering_figures(answer, expected, answered)
    fault = _fault_of_answering(answer, expected, answered)
    if not accepted:
        return scored(figures, fault)
    given = tokens(answer)
    longest = max(rouge_l(reference, given) for reference in accepted)
    fault = fault or best_overlap(accepted, given).fault(longest == 1)
    return scored({"rouge_l": longest, **f_scores(accepted, given), **figures}, fault)


def of_the_other_rows(asked: Asked) -> list[str]:
    """Some figures are about the rows that expect an answer, and some about those that do not."""
    if _real_answers(_texts(asked.expected), asked.options["refusal_phrases"]):
        return ["model_predicts_no_answer", "ground_truth_no_answer"]
    overlaps = ["rouge_l", "f1_score", "f1_r"]
    answered = ["model_predicts_an_answer", "ground_truth_have_an_answer", "average_ans_len"]
    return [*overlaps, *answered, "reject_rate"]


def is_blank(reference: Keypoints | list[str]) -> bool:
    return not any(map(str.strip, _texts(reference)))


def _texts(reference: Keypoints | list[str]) -> list[str]:
    return reference.keywords() if isinstance(reference, Keypoints) else reference


def _answering_figures(answer: str, expected: bool, given: bool) -> Figures:
    """A ratio's denominator is the samples that have the figure at all."""
    figures: Figures = {"sample_num": 1, "answer_num": given}
    if given:
        figures["average_ans_len"] = len(answer.strip())
    else:
        figures["model_predicts_no_answer"] = not expected
    if expected:
        figures["reject_rate"] = not given
    else:
        figures["ground_truth_no_answer"] = not given
    return figures


def _fault_of_answering(answer: str, expected: bool, given: bool) -> Fault | None:
    if expected == given:
        return None
    if given:
        return Fault("should decline", say("reason.should_decline"))
    return Fault("declined", say("reason.declined", start=shown(answer.strip())))


def _real_answers(references: list[str], refusals: Phrases) -> list[str]:
    refusing = [tokens(phrase) for phrase in refusals]
    return [reference for reference in references if tokens(reference) not in refusing]


def _gives_an_answer(answer: str, refusals: Phrases) -> bool:
    first_sentence = _SENTENCE_END.split(_plain(answer).strip(), maxsplit=1)[0]
    return bool(answer.strip()) and not any(_holds(first_sentence, phrase) for phrase in refusals)


def _holds(sentence: str, phrase: str) -> bool:
    """Not from the middle of a word: "the piano answers" does not hold "no answer"."""
    phrase = _plain(phrase)
    if phrase not in sentence:
        return False
    return not phrase.isascii() or bool(re.search(f"(?<![a-z]){re.escape(phrase)}", sentence))


def _plain(text: str) -> str:
    return fold(text).replace("’", "'")


def _tree(operator: str, operands: JsonValue, depth: int) -> Keypoints:
    """Empty keywords and empty branches are left out: they would hold in any answer."""
    if operator not in _OPERATORS:
        raise UnscorableError(say("metric.keypoints_operator", key=shown(operator)))
    if depth > _MAX_DEPTH:
        raise UnscorableError(say("metric.keypoints_too_deep", limit=_MAX_DEPTH))
    parts = [
        _part(item, depth) for item in (operands if isinstance(operands, list) else [operands])
    ]
    filled = [part for part in parts if (part.parts if isinstance(part, Keypoints) else part)]
    return Keypoints(_OPERATORS[operator], filled)


def _part(item: JsonValue, depth: int) -> Keypoints | str:
    if isinstance(item, list):
        return _tree("$and", item, depth + 1)
    if not isinstance(item, dict):
        return fold(scalar_text(item)).strip()
    if len(item) == 1:
        return _tree(*next(iter(item.items())), depth + 1)
    return _tree("$and", [{operator: operands} for operator, operands in item.items()], depth + 1)
