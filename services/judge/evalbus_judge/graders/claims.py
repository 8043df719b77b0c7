"""The grader that splits an answer into claims, and checks each against the context."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from pydantic import BaseModel, JsonValue, ValidationError

from evalbus_judge.graders.base import MethodGrader
from evalbus_judge.prompts import Part, fenced, question_of
from evalbus_judge.verdicts import UnreadableError
from evalbus_judge.wording import Wording
from evalbus_shared.calling.session import Session
from evalbus_shared.domain.chat import ChatMessage
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.outputs import Answer, Claim, Score
from evalbus_shared.domain.samples import Sample
from evalbus_shared.domain.scores import EMPTY_ANSWER
from evalbus_shared.domain.specs.judging import GradingSpec
from evalbus_shared.domain.text.grading import texts_of
from evalbus_shared.domain.text.jsonpaths import lookup
from evalbus_shared.domain.text.replies import read_reply

FindingT = TypeVar("FindingT")

_MOST_CLAIMS = 200
_SPLIT_SHAPE = '{"claims": ["…", "…"]}'
_CHECK_SHAPE = '{"verdicts": [{"claim": 1, "reason": "…", "supported": true or false}, …]}'


class _Ruling(BaseModel):
    claim: int
    reason: str = ""
    supported: bool


class ClaimsGrader(MethodGrader):
    """The score is the share of the claims that are supported. Words with no claim have none."""

    @staticmethod
    def messages(
        grading: GradingSpec, sample: Sample, answer: Answer, wording: Wording
    ) -> list[ChatMessage]:
        prompts = (
            _splitting_prompt(wording, sample, answer),
            _checking_prompt(wording, _passages_of(grading, sample), ["[claim]"]),
        )
        return [ChatMessage(role="user", content=prompt) for prompt in prompts]

    async def grade(self, sample: Sample, answer: Answer, session: Session, into: Score) -> None:
        into.passages = _passages_of(self.grading, sample)
        if not answer.text.strip():
            into.figures, into.cause = {"score": 0.0, "no_claims": 1.0}, EMPTY_ANSWER
            return
        splitting = _splitting_prompt(self.wording, sample, answer)
        claims = await self._read(splitting, _claims_in, session, into)
        if not claims:
            into.figures, into.cause = {"no_claims": 1.0}, "no claims"
            return
        if into.passages:
            checking = _checking_prompt(self.wording, into.passages, claims)
            into.claims = await self._read(checking, partial(_ruled, claims), session, into)
        else:
            into.claims = tuple(Claim(text=text, supported=False) for text in claims)
        unsupported = [claim for claim in into.claims if not claim.supported]
        supported = len(claims) - len(unsupported)
        into.figures = {"score": supported / len(claims), "no_claims": 0.0}
        into.read = f"{supported}/{len(claims)}"
        if unsupported:
            into.cause, into.reason = "unsupported claim", _why_unsupported(unsupported[0])

    async def _read(
        self, prompt: str, read: Callable[[str], FindingT], session: Session, into: Score
    ) -> FindingT:
        """An unreadable reply is asked for once more, and is then stored to be looked at."""

        async def reply_to(text: str) -> str:
            reply = await self.ask([ChatMessage(role="user", content=text)], session, into)
            return read_reply(reply.answer).text

        with suppress(UnreadableError):
            return read(await reply_to(prompt))
        reply = await reply_to(f"{prompt}\n\n{self.wording.reminder}")
        try:
            return read(reply)
        except UnreadableError:
            into.replies = (reply,)
            raise


def _why_unsupported(claim: Claim) -> str:
    finding = say("judge.claim_unsupported", claim=claim.text)
    return say("common.at", place=finding, problem=claim.reason) if claim.reason else finding


def _passages_of(grading: GradingSpec, sample: Sample) -> tuple[str, ...]:
    """Raises NoMatchError."""
    cells = (lookup(sample.row, place) for place in grading.context)
    return tuple(text for cell in cells for text in texts_of(cell))


def _splitting_prompt(wording: Wording, sample: Sample, answer: Answer) -> str:
    """It has no passages, which would tempt the judge to leave out what they lack."""
    parts = [Part("question", question_of(sample)), Part("answer", answer.text)]
    shown = fenced([part for part in parts if part.text.strip()], wording)
    return "\n\n".join([wording.split_task, *shown, f"{wording.json_format}\n{_SPLIT_SHAPE}"])


def _checking_prompt(wording: Wording, passages: tuple[str, ...], claims: list[str]) -> str:
    parts = [Part(f"passage_{n}", text) for n, text in enumerate(passages, start=1)]
    parts += [Part(f"claim_{n}", text) for n, text in enumerate(claims, start=1)]
    form = f"{wording.json_format}\n{_CHECK_SHAPE}"
    return "\n\n".join([wording.check_task, *fenced(parts, wording), form])


def _claims_in(reply: str) -> list[str]:
    listed = _last_list(reply, "claims")
    claims = [each.strip() for each in listed if isinstance(each, str)]
    if len(claims) < len(listed) or "…" in claims:
        raise UnreadableError(say("judge.claim_not_text"))
    if len(claims) > _MOST_CLAIMS:
        raise UnreadableError(say("judge.too_many_claims", limit=_MOST_CLAIMS))
    return list(dict.fromkeys(filter(None, claims)))


def _ruled(claims: list[str], reply: str) -> tuple[Claim, ...]:
    try:
        rulings = [_Ruling.model_validate(each) for each in _last_list(reply, "verdicts")]
    except ValidationError:
        raise UnreadableError(say("judge.ruling_incomplete")) from None
    rulings.sort(key=lambda ruling: ruling.claim)
    if [ruling.claim for ruling in rulings] != list(range(1, len(claims) + 1)):
        raise UnreadableError(say("judge.rulings_for_claims", count=len(claims)))
    return tuple(
        Claim(text=text, supported=ruling.supported, reason=ruling.reason)
        for text, ruling in zip(claims, rulings, strict=True)
    )


def _last_list(reply: str, key: str) -> list[JsonValue]:
    """If the last one is broken, an earlier draft does not stand in for it."""
    starts = [found.end() for found in re.finditer(rf'(?<!\\)"{key}"\s*:\s*(?=\[)', reply)]
    if not starts:
        raise UnreadableError(say("judge.no_list", key=key))
    try:
        listed: list[JsonValue] = json.JSONDecoder(strict=False).raw_decode(reply, starts[-1])[0]
        json.dumps(listed, ensure_ascii=False).encode()  # Half a character cannot be stored.
    except (ValueError, RecursionError):
        raise UnreadableError(say("judge.broken_list", key=key)) from None
    return listed
