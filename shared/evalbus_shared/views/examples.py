"""The few samples that a report shows of each task."""

import json
from collections import Counter
from collections.abc import Iterator

from pydantic import JsonValue

from evalbus_shared.domain.chat import ChatMessage
from evalbus_shared.domain.figures import FigureKey, direction_of
from evalbus_shared.domain.marking import spread
from evalbus_shared.domain.messages import edited, say
from evalbus_shared.domain.plan import JUDGE
from evalbus_shared.domain.report import Report, TaskReport
from evalbus_shared.domain.sample_lines import (
    Explanation,
    SampleFilter,
    SampleResult,
    ScoredAnswer,
)
from evalbus_shared.domain.scores import cause_text, cut
from evalbus_shared.domain.text.dialogue import lines_of
from evalbus_shared.domain.text.prompting import text_of
from evalbus_shared.views.blocks import Block, Box, Cell, Paragraph, Section, Span, Table, small
from evalbus_shared.views.numbers import brief
from evalbus_shared.views.reader import Results

_CANDIDATES = 200  # They are chosen among this many, so that a large run takes no longer.
_MOST_EXAMPLES, _MOST_WORST = 8, 5
_MOST_CLAIMS, _MOST_MESSAGES = 10, 80
_LONG, _SHORT = 1500, 200


async def side_by_side(results: Results, report: Report, task: TaskReport) -> Section:
    """Where the models differ most or, with one model, the first wrong answers."""
    has_rivals, lead = len(report.models) > 1, _lead(task)
    wanted = SampleFilter(task=task.name, only="disagreeing" if has_rivals else "wrong")
    page = await results.samples(wanted, None, _CANDIDATES)
    shown = sorted(page.items, key=lambda sample: -spread(sample, lead))[:_MOST_EXAMPLES]
    boxes = [_sample(sample, lead, report.repeats, sample is shown[0]) for sample in shown]
    title = say("view.differing") if has_rivals else say("view.wrong")
    return Section(title, boxes, say("view.examples_help", shown=len(shown), total=page.total))


async def worst_answers(results: Results, report: Report, task: TaskReport) -> Section:
    """The worst of each model and cause in turn, and first where another model did better."""
    lead = _lead(task)
    page = await results.samples(SampleFilter(task=task.name, only="wrong"), None, _CANDIDATES)
    direction = direction_of(task.figures[str(lead)])
    wrong = [(sample, each) for sample in page.items for each in sample.answers if each.wrong]
    wrong.sort(key=lambda it: (direction * it[1].flat_scores()[str(lead)], not it[0].disagreeing))
    worst_repeats: dict[tuple[int, str], tuple[SampleResult, ScoredAnswer]] = {}
    for sample, answer in wrong:
        worst_repeats.setdefault((sample.position, answer.model), (sample, answer))
    turns = Counter[tuple[str, str | None]]()

    def turn_of(found: tuple[SampleResult, ScoredAnswer]) -> int:
        _, answer = found
        alike = answer.model, answer.explanations.get(lead.group, Explanation()).cause
        turns[alike] += 1
        return turns[alike]

    rows: list[list[Cell]] = [
        [
            answer.model,
            [cut(_asked(sample, answer), _SHORT), small(cut(sample.id, _SHORT))],
            cut(as_text(sample.reference), _SHORT),
            cut(answer.answer or "", _SHORT),
            next(_reasons(answer, lead, _SHORT), None) or _lost_match(sample, answer),
        ]
        for sample, answer in sorted(worst_repeats.values(), key=turn_of)[:_MOST_WORST]
    ]
    heads = [say("view.model"), say("view.input"), say("view.reference"), say("view.answer")]
    return Section(say("view.worst"), [Table([*heads, say("view.why")], [], rows)])


def _asked(sample: SampleResult, *answers: ScoredAnswer) -> str:
    """A recorded or simulated conversation has no input but the user's first message."""
    messages = (message for answer in answers for message in answer.transcript or [])
    return as_text(sample.input) or next((text_of(m) for m in messages if m.role == "user"), "")


def _lost_match(sample: SampleResult, answer: ScoredAnswer) -> str:
    """The judge's reason for preferring another answer, if it did."""
    for match in sample.matches:
        loser = {"a": match.b, "b": match.a}.get(match.winner or "")
        if (loser, match.repeat) == (answer.model, answer.repeat) and match.reasons:
            return cut(match.reasons[0], _SHORT)
    return ""


def _lead(task: TaskReport) -> FigureKey:
    assert task.figure
    name = task.figures[task.figure].name
    return FigureKey(task.figure.removesuffix(f".{name}"), name)


def _sample(sample: SampleResult, lead: FigureKey, repeats: int, is_open: bool) -> Box:
    parts = {say("view.input"): sample.input, say("view.reference"): sample.reference}
    blocks: list[Block] = [
        Box("", [Paragraph(title, "small"), _passage(as_text(part))])
        for title, part in parts.items()
        if part is not None
    ]
    blocks.append(Box("columns", [_answer(answer, lead, repeats) for answer in sample.answers]))
    for match in (match for match in sample.matches if match.winner):
        winner = {"a": match.a, "b": match.b}.get(match.winner or "")
        result = Span(say("view.wins", model=winner) if winner else say("view.tie"), "name")
        reasons = [
            Paragraph([small(say("view.in_order", model=first)), cut(reason, _LONG)], "quote")
            for first, reason in zip((match.a, match.b), match.reasons, strict=False)
        ]
        title: Cell = [say("view.pair", a=match.a, b=match.b), result]
        blocks.append(Box("", reasons, title) if reasons else Paragraph(title))
    gist = cut(_asked(sample, *sample.answers) or as_text(sample.reference), _SHORT)
    return Box("sample", blocks, [small(sample.id), gist], is_open)


def _answer(answer: ScoredAnswer, lead: FigureKey, repeats: int) -> Box:
    title = [Span(answer.model, "name"), small(f"#{answer.repeat + 1}") if repeats > 1 else None]
    if answer.error:
        title.append(Span(answer.error_cause or "", "warn"))
    elif (score := answer.flat_scores().get(str(lead))) is not None:
        title.append(Span(brief(score), "bad" if answer.wrong else "neutral"))
    blocks: list[Block] = [Paragraph(title)]
    if answer.transcript:
        blocks.append(Box("dialogue", list(_dialogue(answer.transcript))))
    if answer.answer is None or not answer.transcript:
        blocks.append(_passage(answer.answer or answer.error or ""))
    blocks += [Paragraph(reason, "quote") for reason in _reasons(answer, lead, _LONG)]
    return Box("card", blocks)


def _reasons(answer: ScoredAnswer, lead: FigureKey, most: int) -> Iterator[Cell]:
    """What each scorer said of it, that of the lead figure first."""
    judged = [(JUDGE, JUDGE, answer.judge_reasons)] if answer.judge_reasons else []
    judged += [(v.label, f"{v.label} ({v.judge})", v.reasons) for v in answer.verdicts or []]
    labels = dict.fromkeys([lead.group, *answer.explanations, *(label for label, *_ in judged)])
    for label in labels:
        why = answer.explanations.get(label, Explanation())
        cause = Span(cause_text(why.cause), "bad") if why.cause else None
        is_telling = why.read and why.read != answer.answer and "\n" not in why.read
        read = small(say("view.read", read=cut(why.read or "", _SHORT))) if is_telling else None
        # A panel has the words of each of its judges.
        said = [(who, text) for own, who, texts in judged if own == label for text in texts]
        for who, text in said or [(label, why.reason or "")]:
            if cause or text or read:
                reason = edited(text, lambda part: cut(part, most))
                yield [f"{who}:", cause, "·" if cause and text else None, reason, read]
    for verdict in answer.verdicts or []:
        unsupported = [claim for claim in verdict.claims if not claim.supported]
        for claim in unsupported[:_MOST_CLAIMS]:
            yield [Span(say("view.unsupported"), "bad"), cut(claim.text, most)]


def _dialogue(messages: list[ChatMessage]) -> Iterator[Block]:
    """Only what the user and the model said to each other is unfolded."""
    for line in lines_of(messages[:_MOST_MESSAGES]):
        if line.role in ("user", "assistant"):
            who = say("view.user") if line.role == "user" else say("view.assistant")
            blocks = [
                Paragraph(who, "small"),
                _folded(say("view.reasoning"), line.reasoning) if line.reasoning else None,
                _passage(line.text),
                *(
                    _folded(say("view.calls_tool", name=c.name), c.arguments)
                    for c in line.tool_calls
                ),
            ]
            yield Box(f"said {line.role}", blocks)
        elif line.role == "tool":
            title = say(
                "view.tool_error" if line.is_error else "view.tool_result", name=line.tool or ""
            )
            yield _folded(title, line.text)
        else:
            yield _folded(say("view.system"), line.text)
    if len(messages) > _MOST_MESSAGES:
        yield Paragraph("…")


def _folded(title: str, text: str) -> Box:
    return Box("", [_passage(text)], title)


def _passage(text: str) -> Paragraph:
    return Paragraph(cut(text, _LONG), "text")


def as_text(value: JsonValue) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)
