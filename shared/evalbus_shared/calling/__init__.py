"""Calls to model endpoints, for the runner and the judge.

A handler gives its calls to `Caller.make`, which looks in the `journal` and puts the rest in a
`batch`. The `dispatcher` starts a batch's next call when its `pool` (the endpoint's limits) and its
`account` (the run's budget) both allow it, and `transport` sends it.
"""

from evalbus_shared.calling.caller import Caller
from evalbus_shared.calling.calls import Call, Made, Outcome
from evalbus_shared.calling.working import calling_worker

__all__ = ["Call", "Caller", "Made", "Outcome", "calling_worker"]
