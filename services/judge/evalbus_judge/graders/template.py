"""The grader that sends a user's own prompt as it is written, and reads the reply as they say."""

import asyncio
import re
import unicodedata
from collections.abc import Collection

import regex
from pydantic import JsonValue

from evalbus_judge.graders.base import MethodGrader
from evalbus_judge.prompts import images_of, whole_answer
from evalbus_judge.verdicts import UnreadableError
from evalbus_judge.wording import Wording
from evalbus_shared.calling.session import Session
from evalbus_shared.domain.chat import ChatMessage
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.outputs import Answer, Score
from evalbus_shared.domain.samples import Sample
from evalbus_shared.domain.specs.judging import GradingSpec
from evalbus_shared.domain.text.grading import filled, variables_in
from evalbus_shared.domain.text.patterns import last_match
from evalbus_shared.domain.text.replies import read_reply

# Chinese has no spaces, so its characters do not join a word.
_LETTER = r"[^\W\p{Han}]"
# No choice is read from 4.5 or -1, nor the 5 of 4/5.
_WORD_START = rf"(?<!{_LETTER})(?<!\d\.|\d ?/ ?|out of |-(?=\d))"
_WORD_END = rf"(?!{_LETTER})(?!\.\d)"
_NEGATION = re.compile(
    r"(?i)(?:(?:\bnot|\bnon|n['’]t)(?: [a-z]+)?|(?:不|非(?!常)|未|没)\w{0,3})[ *_\"'“-]{0,5}\Z"
)
_AS_AN_ENGLISH_WORD = re.compile(r"[AI] [a-z]")
_CAPITALISED_LAST_WORD = re.compile(r"\b([A-Z][A-Za-z_]{1,50})\W{0,5}\Z")
_AROUND_A_VERDICT = " \t\r\n*_`\"'“”.。!！[]()"
_NUMBER = re.compile(r"[-+]?[0-9]+(?:\.[0-9]*)?")


class TemplateGrader(MethodGrader):
    """It asks once, since a reminder would change a prompt that is to be sent as written."""

    @staticmethod
    def messages(
        grading: GradingSpec, sample: Sample, answer: Answer, wording: Wording
    ) -> list[ChatMessage]:
        """The question's images go with a template that has the question."""
        messages = filled(grading, sample, answer.text, whole_answer(sample, answer))
        if "input" in variables_in(grading) and (images := images_of(sample)):
            text: JsonValue = {"type": "text", "text": messages[-1].content}
            messages[-1].content = [*images, text]
        return messages

    async def grade(self, sample: Sample, answer: Answer, session: Session, into: Score) -> None:
        messages = self.messages(self.grading, sample, answer, self.wording)
        reply = await self.ask(messages, session, into, sample.images)
        text = read_reply(reply.answer).text
        into.replies = (text,)
        found = await asyncio.to_thread(read_score, self.grading, text, reply.finish == "length")
        into.figures, into.read, into.cause = found.figures, found.read, found.cause


def read_score(grading: GradingSpec, reply: str, is_cut_off: bool = False) -> Score:
    """`score`, and with `choices` 1 for the one that was made and 0 for each other."""
    found = _found_by(grading.verdict, reply) if grading.verdict else reply
    verdict = _last_choice(grading.choices, found) if grading.choices else found.strip()
    # With a cap of one token, a reply that is only the verdict always counts as cut off.
    if is_cut_off and _bare(reply) != _bare(verdict):
        raise UnreadableError(say("judge.cut_off"))
    if choices := grading.choices:
        shares = {name: float(name == verdict) for name in choices}
        cause = verdict if choices[verdict] < max(choices.values()) else None
        return Score({"score": choices[verdict], **shares}, read=verdict, cause=cause)
    assert grading.scale
    return Score({"score": _number(verdict, *grading.scale)}, read=verdict)


def _found_by(pattern: str, reply: str) -> str:
    try:
        found = last_match(pattern, reply)
    except TimeoutError:
        raise UnreadableError(say("judge.verdict_timed_out")) from None
    if not found:
        raise UnreadableError(say("judge.verdict_not_found"))
    return found


def _last_choice(choices: Collection[str], reply: str) -> str:
    """Letter case counts, so that "a" in a sentence is not the choice A, except in a bare word."""
    longest_first = sorted(choices, key=len, reverse=True)
    found = list(regex.finditer("|".join(map(_as_a_word, longest_first)), reply))
    if not found:
        alike = [choice for choice in choices if _bare(choice) == _bare(reply)]
        if len(alike) != 1:
            raise UnreadableError(say("judge.no_choice", choices=choices))
        return alike[0]
    last = found[-1]
    if _NEGATION.search(reply[max(last.start() - 30, 0) : last.start()]):
        raise UnreadableError(say("judge.choice_denied", choice=last[0]))
    ending = _CAPITALISED_LAST_WORD.search(reply[last.end() :])
    rivals = [choice for choice in choices if ending and _bare(choice) == _bare(ending[1])]
    if _AS_AN_ENGLISH_WORD.match(reply, last.start()):
        rivals += [each[0] for each in found]
    if rival := next((choice for choice in rivals if choice != last[0]), None):
        raise UnreadableError(say("judge.two_choices", rival=rival, choice=last[0]))
    return last[0]


def _as_a_word(choice: str) -> str:
    if regex.fullmatch(r"\p{Han}", choice):  # One character is a part of too many words.
        return rf"(?<!\p{{Han}}){choice}(?!\p{{Han}})"
    start = _WORD_START if regex.match(_LETTER, choice[0]) else ""
    end = _WORD_END if regex.match(_LETTER, choice[-1]) else ""
    return f"{start}{regex.escape(choice)}{end}"


def _bare(text: str) -> str:
    return text.strip(_AROUND_A_VERDICT).casefold()


def _number(text: str, low: float, high: float) -> float:
    written = unicodedata.normalize("NFKC", text[:100])
    if not _NUMBER.fullmatch(written):
        raise UnreadableError(say("judge.score_not_number", score=repr(written)))
    if not low <= float(written) <= high:
        raise UnreadableError(say("judge.score_off_scale", score=written, low=low, high=high))
    return float(written)
