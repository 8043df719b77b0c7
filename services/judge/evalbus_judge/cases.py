"""One answer or pair before the judge: which calls it still needs, and the verdict they give."""

from dataclasses import dataclass, field
from typing import NamedTuple

from evalbus_judge.prompts import JudgePrompt
from evalbus_judge.verdicts import Place, UnreadableError, form_for
from evalbus_shared.calling.calls import Call, Outcome
from evalbus_shared.contracts.outputs import Failure, Usage, Verdict, Winner
from evalbus_shared.contracts.samples import Sample
from evalbus_shared.text.jsonpaths import NoMatchError
from evalbus_shared.text.replies import read_reply

ASKS = 2  # an unreadable verdict is asked for once more

# Which model a place stands for: with model a shown first, then with model b shown first.
_WINNERS: list[dict[Place, Winner]] = [
    {"first": "a", "second": "b", "tie": "tie"},
    {"first": "b", "second": "a", "tie": "tie"},
]


class _Ruling(NamedTuple):
    finding: dict[str, float] | Place | Failure
    reasons: str = ""


@dataclass
class Case:
    """A pair is shown in two orders, and a single answer in one. Each order gets a ruling."""

    prompt: JudgePrompt
    sample: Sample
    repeat: int
    answers: list[str]
    _rulings: dict[int, _Ruling] = field(default_factory=dict)
    _usages: list[Usage] = field(default_factory=list)

    def calls(self, ask: int) -> list[Call]:
        try:
            return [self._call(order, ask) for order in self._open_orders()]
        except NoMatchError as error:
            missing = _Ruling(Failure(cause="the rubric's context is missing", detail=str(error)))
            self._rulings = dict.fromkeys(self._open_orders(), missing)
            return []

    def hear(self, ask: int, outcomes: dict[str, Outcome]) -> None:
        for order in self._open_orders():
            if outcome := outcomes.get(self._key(order, ask)):
                self._usages.append(outcome.usage)
                if ruling := self._ruling(outcome, last_ask=ask == ASKS - 1):
                    self._rulings[order] = ruling

    def verdict(self) -> Verdict | None:
        """None when a halt left one of its calls unmade."""
        if self._open_orders():
            return None
        rulings = [self._rulings[order] for order in range(len(self.answers))]
        verdict = Verdict(
            position=self.sample.position,
            repeat=self.repeat,
            reasons=[ruling.reasons for ruling in rulings],
            usage=_total(self._usages),
        )
        for order, (finding, _) in enumerate(rulings):
            if isinstance(finding, Failure):
                return verdict.model_copy(update={"error": finding, "winners": []})
            if isinstance(finding, dict):
                verdict.scores = finding
            else:
                verdict.winners.append(_WINNERS[order][finding])
        return verdict

    def _open_orders(self) -> list[int]:
        return [order for order in range(len(self.answers)) if order not in self._rulings]

    def _key(self, order: int, ask: int) -> str:
        return f"{self.sample.position}/{self.repeat}/{order}/{ask}"

    def _call(self, order: int, ask: int) -> Call:
        shown = self.answers[::-1] if order else self.answers
        messages = self.prompt.messages(self.sample, shown, again=ask > 0)
        return Call(self._key(order, ask), messages, repeat=self.repeat, counted=order == ask == 0)

    def _ruling(self, outcome: Outcome, last_ask: bool) -> _Ruling | None:
        if outcome.error:
            return _Ruling(outcome.error)
        reply = read_reply(outcome.value).text
        try:
            return _Ruling(form_for(self.prompt.rubric, self.prompt.mode).read(reply), reply)
        except UnreadableError as error:
            detail = f"{error}; the judge was cut off" if outcome.truncated else str(error)
            failure = Failure(cause="unreadable verdict", detail=detail)
            return _Ruling(failure, reply) if last_ask else None


def _total(usages: list[Usage]) -> Usage | None:
    if not usages:
        return None
    paid = [usage for usage in usages if not usage.reused] or usages
    return paid[-1].model_copy(
        update={
            "calls": sum(usage.calls for usage in paid),
            "input_tokens": _sum_if_known([usage.input_tokens for usage in paid]),
            "output_tokens": _sum_if_known([usage.output_tokens for usage in paid]),
        }
    )


def _sum_if_known(counts: list[int | None]) -> int | None:
    return None if None in counts else sum(filter(None, counts))
