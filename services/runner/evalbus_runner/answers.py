"""From a reply, an offline cell or an adapter's result to an `Answer`."""

from pydantic import JsonValue

from evalbus_runner.solvers import Solution
from evalbus_shared.domain.chat import Completion
from evalbus_shared.domain.messages import say
from evalbus_shared.domain.outputs import Answer, Failure, RecordId, Source, Usage
from evalbus_shared.domain.plan import PlannedModel
from evalbus_shared.domain.samples import Sample
from evalbus_shared.domain.text.dialogue import last_reply, read_transcript, reply_in
from evalbus_shared.domain.text.replies import read_reply

_NO_OFFLINE_ANSWER = Failure(cause=say("cause.no_offline_answer"))


def failed(id: RecordId, failure: Failure, usage: Usage | None = None) -> Answer:
    return Answer(position=id.position, repeat=id.repeat, error=failure, usage=usage)


def offline(id: RecordId, sample: Sample, model: PlannedModel) -> Answer:
    if raised := sample.raised.get(model.name, {}).get(id.repeat):
        return failed(id, raised)
    reply = sample.offline_answer(model.name, id.repeat)
    if reply is None:
        return failed(id, _NO_OFFLINE_ANSWER)
    conversation = read_transcript(reply) if model.has_transcripts else None
    text, reasoning, value = (
        reply_in(last_reply(conversation.messages)) if conversation else read_reply(reply)
    )
    return Answer(
        position=id.position,
        repeat=id.repeat,
        text=text,
        reasoning=reasoning,
        value=value,
        captured=sample.captured_with(model.name, id.repeat),
        conversation=conversation,
    )


def live(id: RecordId, solution: Solution, usage: Usage | None) -> Answer:
    reply = solution.reply
    answer = failed(id, reply, usage) if isinstance(reply, Failure) else _replied(id, reply, usage)
    if solution.conversation:
        answer.conversation = solution.conversation
        answer.truncated = solution.was_truncated
        answer.finish = "max_calls" if solution.reached_max_calls else answer.finish
    return answer


def _replied(id: RecordId, reply: Completion, usage: Usage | None) -> Answer:
    text, inline_reasoning, value = read_reply(reply.answer)
    if reply.is_plain and inline_reasoning is None:
        return Answer(position=id.position, repeat=id.repeat, text=text, usage=usage, finish="stop")
    words = None
    if reply.tool_calls:
        words, inline_reasoning, _ = read_reply(reply.text)
    return Answer(
        position=id.position,
        repeat=id.repeat,
        text=text,
        value=value,
        reasoning=reply.reasoning or inline_reasoning,
        truncated=reply.finish == "length",
        usage=usage,
        finish="stop" if reply.finish == "unknown" else reply.finish,
        unknown_finish=reply.unknown_finish,
        tool_calls=reply.tool_calls,
        words=words,
        captured=reply.captured,
    )


def adapted(answer: Answer, result: JsonValue | Failure) -> Answer:
    """When the adapter fails the reply stays, so that a retry need not pay for it again."""
    if isinstance(result, Failure):
        return answer.model_copy(update={"error": result.of(Source.ANSWER_ADAPTER)})
    text, _, value = read_reply(result)
    return answer.model_copy(update={"text": text, "value": value})


def unadapted(answer: Answer) -> Answer | None:
    """The reply on which the adapter failed, if that is what this answer is."""
    if answer.error is None or answer.error.source is not Source.ANSWER_ADAPTER:
        return None
    return answer.model_copy(update={"error": None})
