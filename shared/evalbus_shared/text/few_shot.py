"""The two ways to put worked examples before a question."""

from itertools import takewhile

from evalbus_shared.contracts.chat import SYSTEM_ROLES, ChatMessage


def as_turns(
    examples: list[tuple[list[ChatMessage], str]], messages: list[ChatMessage]
) -> list[ChatMessage]:
    """Earlier turns of the same conversation, after its system message."""
    systems = list(takewhile(lambda message: message.role in SYSTEM_ROLES, messages))
    turns = []
    for question, answer in examples:
        turns += [message for message in question if message.role not in SYSTEM_ROLES]
        turns.append(ChatMessage(role="assistant", content=answer))
    return [*systems, *turns, *messages[len(systems) :]]


def as_text(examples: list[tuple[str, str]], question: str, is_continued: bool) -> str:
    """An answer follows a space where the model is to continue the line, and else a line break."""
    worked = []
    for asked, answer in examples:
        is_one_line = is_continued or asked.endswith((":", "："))
        worked.append(asked + (" " if is_one_line else "\n") + answer)
    return "\n\n".join([*worked, question])
