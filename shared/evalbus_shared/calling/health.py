"""Whether a model is still worth calling."""

from dataclasses import dataclass, field

from evalbus_shared.calling.ledger import Ledger, Stop
from evalbus_shared.contracts.outputs import Failure
from evalbus_shared.contracts.plan import Endpoint
from evalbus_shared.contracts.steps import Stage
from evalbus_shared.runtime.step import Step

_TRIAL_CALLS = 16
_FEWEST_FAILURES = 3


@dataclass
class Health:
    """One model in one generation of a run. Processes share the news through the run's ledger.

    Until its first success a model is on trial: once a few calls have failed, only those are tried
    again, and if they all fail for good the model is stopped.
    """

    model: str
    generation: int
    is_known: bool = False  # whether the ledger has been read
    has_answered: bool = False
    stop_reason: str | None = None
    _failed_calls: set[str] = field(default_factory=set)
    _last_failure: Failure | None = None

    @property
    def takes_fresh_calls(self) -> bool:
        return self.has_answered or len(self._failed_calls) < _TRIAL_CALLS

    def failed(self, call: str, failure: Failure) -> None:
        if not self.has_answered:
            self._failed_calls.add(call)
            self._last_failure = failure

    def stop(self, reason: str) -> None:
        self.stop_reason = self.stop_reason or reason

    def end_trial(self, calls_in_run: int) -> None:
        """This process has nothing more that it may try."""
        has_failed = len(self._failed_calls) >= min(_FEWEST_FAILURES, calls_in_run)
        if has_failed and not self.has_answered:
            self.stop(f"its first calls all failed, the last with {self._last_failure}")

    def reconcile(self, ledger: Ledger) -> None:
        self.is_known = True
        if self.model in ledger.answered:
            self.has_answered = True
        elif self.has_answered:
            ledger.answered.append(self.model)
        stop = ledger.stops.get(self.model)
        if stop and stop.generation == self.generation:
            self.stop(stop.reason)
        elif self.stop_reason and (stop is None or stop.generation < self.generation):
            ledger.stops[self.model] = Stop(generation=self.generation, reason=self.stop_reason)


def model_called_by(step: Step, endpoint: Endpoint) -> str:
    if step.id.stage is Stage.JUDGE:
        return f"judge {endpoint.credential} {endpoint.model}"
    return f"model {step.id.models[0]}"
