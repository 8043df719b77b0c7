"""A call, and what comes of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from pydantic import JsonValue

from evalbus_shared.contracts.base import Message
from evalbus_shared.contracts.outputs import Failure, Usage
from evalbus_shared.contracts.samples import ChatMessage
from evalbus_shared.contracts.steps import Halt


@dataclass(slots=True)
class Call:
    """`key` is unique within the step, and the same whenever the step is repeated."""

    key: str
    messages: list[ChatMessage]
    variables: Mapping[str, JsonValue] = field(default_factory=dict)  # for a custom body
    repeat: int = 0
    counted: bool = True  # whether its end adds one to the step's progress


class Outcome(Message):
    """The end of a call, retries included."""

    value: JsonValue = None
    reasoning: str | None = None
    truncated: bool = False
    error: Failure | None = None
    usage: Usage


@dataclass(frozen=True)
class Made:
    """By the calls' keys. A call that was left unmade has no outcome, and `halt` says why."""

    outcomes: dict[str, Outcome]
    halt: Halt | None = None
