"""Solvers: each gets one model through one sample, as a coroutine that reads from top to bottom."""

from collections.abc import Awaitable, Callable

from evalbus_shared.calling.session import Session
from evalbus_shared.contracts.chat import Transcript
from evalbus_shared.contracts.samples import Sample

Solver = Callable[[Sample, Session], Awaitable[Transcript]]
