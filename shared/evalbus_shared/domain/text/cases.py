"""What a metric is given: a whole answer, or one turn of a conversation."""

from typing import NamedTuple

from pydantic import JsonValue

from evalbus_shared.domain.chat import ChatMessage
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.outputs import Answer, Captured, Conversation, Score
from evalbus_shared.domain.samples import Sample
from evalbus_shared.domain.scores import EMPTY_ANSWER, cut
from evalbus_shared.domain.text.dialogue import calls_in, last_words, turns_of
from evalbus_shared.domain.text.replies import Reply, words_beside_calls

# What an answer would show if its end were missing. An unfinished sum ends in a wrong value.
_SIGNS_OF_A_CUT = {
    *(EMPTY_ANSWER, "no match", "unread", "wrong value", "not one number", "not JSON"),
    *("no code", "syntax error", "missing function", "missing words", "missing keyword"),
    *("no call", "missing call", "unreadable arguments"),
}


class Case(NamedTuple):
    """In a conversation, `reply` is the last of the `messages` that are being scored."""

    sample: Sample
    reply: Reply
    conversation: Conversation | None = None
    messages: list[ChatMessage] | None = None
    turn: int | None = None
    turns_in_all: int = 1
    captured: Captured | None = None
    stopped_short: bool = False  # it was cut off, or has reasoning that an answer should follow
    truncated: bool = False
    unmatched: str | None = None  # the `extract` that left nothing of it
    words: str | None = None  # what the reply says beside its tool calls

    @classmethod
    def of(cls, sample: Sample, answer: Answer) -> "Case":
        sample, reply = sample.for_answer(answer), Reply(answer.text, value=answer.value)
        if (conversation := answer.conversation) is None:
            stopped_short = answer.truncated or bool(answer.reasoning)
            return cls(
                sample,
                reply,
                captured=answer.captured,
                stopped_short=stopped_short,
                truncated=answer.truncated,
                words=words_beside_calls(answer),
            )
        messages = conversation.messages
        transcript: JsonValue = [message.model_dump() for message in messages]
        sample = _with_column(sample, "transcript", transcript)
        return cls(
            sample,
            reply,
            conversation,
            messages[conversation.opening :],
            truncated=answer.truncated,
            words=words_beside_calls(answer),
        )

    def turns(self) -> list["Case"]:
        """A scripted turn that the model never reached has an empty reply, and no messages."""
        assert self.conversation, "`per_turn` is refused without a conversation"
        replies = [(turn.reply, turn.messages) for turn in turns_of(self.conversation)]
        replies += [(Reply(""), [])] * (len(self.sample.turns) + 1 - len(replies))
        return [
            Case(
                _with_column(self.sample, "turn", turn),
                reply,
                self.conversation,
                messages,
                turn,
                len(replies),
            )
            for turn, (reply, messages) in enumerate(replies, start=1)
        ]

    @property
    def all_it_says(self) -> str:
        """The reply's text. If that is its tool calls, any words beside them come first."""
        words = self.words or last_words(self.reply, self.messages or [])
        return f"{words}\n{self.reply.text}" if words else self.reply.text

    @property
    def is_empty(self) -> bool:
        """Whether it has no words and no tool call, as a turn that was never reached has none."""
        return not (self.reply.text.strip() or calls_in(self.messages or []))


def why_empty(case: Case) -> tuple[str, str]:
    """A cause and a reason."""
    if case.unmatched:
        return ("no match", say("reason.no_match", pattern=cut(case.unmatched)))
    if case.turn and case.messages == []:
        return ("turn not reached", say("reason.not_reached"))
    has_only_reasoned = case.stopped_short and not case.truncated
    return (EMPTY_ANSWER, say("reason.only_reasoning" if has_only_reasoned else "reason.empty"))


def mention_the_cut(score: Score) -> None:
    score.reason = say("reason.several", reasons=[say("reason.cut_off"), score.reason])
    if score.cause in _SIGNS_OF_A_CUT:
        score.cause = "cut off"


def _with_column(sample: Sample, name: str, value: JsonValue) -> Sample:
    """For a metric in Python. A column of that name keeps its place."""
    return sample.replace(row={name: value, **sample.row})
