"""Solvers: each gets one model through one sample, as a coroutine that reads from top to bottom."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from evalbus_shared.calling.session import Session
from evalbus_shared.domain.chat import Completion
from evalbus_shared.domain.outputs import Conversation, Failure
from evalbus_shared.domain.samples import Sample


@dataclass(slots=True)
class Solution:
    """The model's last reply, or why there is none. The session knows what it cost."""

    reply: Completion | Failure
    session: Session
    conversation: Conversation | None = None
    reached_max_calls: bool = False
    was_truncated: bool = False  # in any reply


Solver = Callable[[Sample, Session], Awaitable[Solution]]
