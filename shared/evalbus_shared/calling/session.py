"""How a solver or a grader calls a model. It sees no limits, budgets, retries or crashes."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from evalbus_shared.contracts.chat import ChatRequest, Completion
from evalbus_shared.contracts.outputs import Failure, Usage
from evalbus_shared.contracts.plan import Endpoint

ResultT = TypeVar("ResultT")


class CallFailedError(Exception):
    """The call has had all its tries."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.cause)
        self.failure = failure


class HaltedError(Exception):
    """The call was left unmade. A program lets this pass, and is run again when the run goes on."""


class CallId(NamedTuple):
    """`key` is unique within a step, and the same whenever the step is repeated."""

    key: str
    repeat: int
    is_follow_up: bool


class CallResult(NamedTuple):
    reply: Completion | Failure
    usage: Usage


MakeCall = Callable[[CallId, Endpoint, ChatRequest], Awaitable[CallResult]]


@dataclass(slots=True)
class Session:
    """One sample and repeat, inside one step.

    Its calls are numbered, so a program that is run again gets the recorded replies in order.
    """

    make_call: MakeCall
    position: int
    repeat: int
    _branch: str = ""
    _calls: int = 0
    _usages: list[Usage] = field(default_factory=list)

    async def call(self, endpoint: Endpoint, request: ChatRequest) -> Completion:
        """Raises `CallFailedError`."""
        key = f"{self.position}/{self.repeat}{self._branch}"
        if self._calls or self._branch:  # A first call has the key that release 1 journaled.
            key += f"/{self._calls}"
        call = CallId(key, self.repeat, is_follow_up=self._calls > 0)
        self._calls += 1
        reply, usage = await self.make_call(call, endpoint, request)
        self._usages.append(usage)
        if isinstance(reply, Failure):
            raise CallFailedError(reply)
        return reply

    async def side_by_side(
        self, programs: Sequence[Callable[["Session"], Awaitable[ResultT]]]
    ) -> list[ResultT]:
        """Runs them at once. Each numbers its own calls, so their timing changes no key."""
        running = [program(self._branched(number)) for number, program in enumerate(programs)]
        if len(running) == 1:
            return [await running[0]]
        results = []
        # One that halts must not cut short another's call, which is already being paid for.
        for result in await asyncio.gather(*running, return_exceptions=True):
            if isinstance(result, BaseException):
                raise result
            results.append(result)
        return results

    @property
    def usage(self) -> Usage | None:
        """Of all its calls so far, with the times of the last."""
        paid = [usage for usage in self._usages if not usage.reused] or self._usages
        if len(paid) <= 1:
            return paid[0] if paid else None
        totals = {
            "calls": sum(usage.calls for usage in paid),
            "input_tokens": _sum_if_known([usage.input_tokens for usage in paid]),
            "output_tokens": _sum_if_known([usage.output_tokens for usage in paid]),
        }
        return paid[-1].model_copy(update=totals)

    def _branched(self, number: int) -> "Session":
        branch = f"{self._branch}/{number}"
        return Session(self.make_call, self.position, self.repeat, branch, _usages=self._usages)


def _sum_if_known(counts: list[int | None]) -> int | None:
    return None if None in counts else sum(filter(None, counts))
