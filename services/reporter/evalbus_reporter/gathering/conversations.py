"""What a conversation came to, as figures beside its scores."""

from evalbus_shared.contracts.outputs import Answer, Conversation
from evalbus_shared.contracts.plan import Plan, PlannedModel
from evalbus_shared.text.dialogue import calls_in, turns_of


def conversation_figures(
    plan: Plan, model: PlannedModel, answer: Answer, conversation: Conversation
) -> dict[str, float]:
    """A log does not say which results were errors, or what ended it, so those are left out."""
    messages = conversation.messages[conversation.opening :]
    figures: dict[str, float] = {
        "turns": len(turns_of(conversation)),
        "calls": sum(message.role == "assistant" for message in messages),
        "tool_calls": len(calls_in(messages)),
    }
    if model.endpoint is None:
        return figures
    figures["tool_errors"] = sum(message.extra("is_error") is True for message in messages)
    figures["max_calls"] = float(answer.finish == "max_calls")
    price, usage = model.endpoint.price, answer.usage
    # A reply that was reused cost nothing, and would make the model look cheap.
    if price and usage and not plan.reuse and None not in (usage.input_tokens, usage.output_tokens):
        figures["cost"] = price.of(usage.input_tokens or 0, usage.output_tokens or 0)
    return figures
