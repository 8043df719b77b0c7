"""Graders: each gives the verdict on one answer or pair, and calls the judge as it needs.

A new method is one module, and a line of `judge_step.GRADERS`.
"""

from collections.abc import Awaitable, Callable

from evalbus_shared.calling.session import Session
from evalbus_shared.contracts.outputs import Answer, Verdict
from evalbus_shared.contracts.samples import Sample

Grader = Callable[[Sample, list[Answer], Session], Awaitable[Verdict]]
