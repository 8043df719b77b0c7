"""From a reply, an offline cell or an adapter's result to an `Answer`."""

from pydantic import JsonValue

from evalbus_shared.calling import Outcome
from evalbus_shared.contracts.outputs import Answer, Failure
from evalbus_shared.contracts.samples import Sample
from evalbus_shared.text.replies import read_reply

_NO_OFFLINE_ANSWER = Failure(cause="no offline answer")


def offline_answer(sample: Sample, repeat: int, model: str) -> Answer:
    reply = sample.offline_answer(model, repeat)
    if reply is None:
        return Answer(position=sample.position, repeat=repeat, error=_NO_OFFLINE_ANSWER)
    text, reasoning, value = read_reply(reply)
    return Answer(
        position=sample.position, repeat=repeat, text=text, reasoning=reasoning, value=value
    )


def live_answer(sample: Sample, repeat: int, outcome: Outcome) -> Answer:
    text, inline_reasoning, value = read_reply(outcome.value)
    return Answer(
        position=sample.position,
        repeat=repeat,
        text=text,
        value=value,
        reasoning=outcome.reasoning or inline_reasoning,
        truncated=outcome.truncated,
        error=outcome.error,
        usage=outcome.usage,
    )


def adapter_input(answer: Answer) -> JsonValue:
    return answer.text if answer.value is None else answer.value


def adapted(answer: Answer, result: JsonValue | Failure) -> Answer:
    """When the adapter fails the reply stays, so that the user can see what it failed on."""
    if isinstance(result, Failure):
        return answer.model_copy(update={"error": result})
    text, _, value = read_reply(result)
    return answer.model_copy(update={"text": text, "value": value})
