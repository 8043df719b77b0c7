"""Whether a model is still worth calling."""

from evalbus_shared.calling.account import Account
from evalbus_shared.calling.ledger import Stop
from evalbus_shared.contracts.outputs import Failure
from evalbus_shared.contracts.plan import Endpoint
from evalbus_shared.contracts.steps import Stage
from evalbus_shared.step import Step

_TRIAL_CALLS = 16
_FEWEST_FAILURES = 3


class Health:
    """One batch's view of its model, which all steps of the run share through the ledger.

    Until the model's first success it is on trial: once a few calls have failed, only those are
    tried again, and if they all fail for good the model is stopped.
    """

    def __init__(self, step: Step, endpoint: Endpoint, account: Account) -> None:
        self._account = account
        self._generation = step.ticket.generation
        self._model = f"model {step.id.models[0]}"
        if step.id.stage is Stage.JUDGE:
            self._model = f"judge {endpoint.credential} {endpoint.model}"
        calls_in_run = sum(task.samples for task in step.layout.tasks) * step.plan.repeats
        self._enough_failures = min(_FEWEST_FAILURES, calls_in_run)
        self._failed: set[str] = set()
        self._last_failure: Failure | None = None

    @property
    def stop_reason(self) -> str | None:
        return self._account.stop_reason(self._model, self._generation)

    @property
    def takes_fresh_calls(self) -> bool:
        return len(self._failed) < _TRIAL_CALLS or self._has_answered

    def succeeded(self) -> None:
        self._account.answered.add(self._model)

    def failed(self, key: str, failure: Failure) -> None:
        self._failed.add(key)
        self._last_failure = failure

    def stop(self, reason: str) -> None:
        self._account.stop(self._model, Stop(generation=self._generation, reason=reason))

    def end_trial(self) -> None:
        """The batch has nothing more that it may try."""
        if len(self._failed) >= self._enough_failures and not self._has_answered:
            self.stop(f"its first calls all failed, the last with {self._last_failure}")

    @property
    def _has_answered(self) -> bool:
        return self._model in self._account.answered
