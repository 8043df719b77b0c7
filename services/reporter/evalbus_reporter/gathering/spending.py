"""Calls, tokens, cost and waiting times of one endpoint."""

from collections.abc import Hashable

import numpy as np

from evalbus_reporter.gathering.numbers import NumberStore
from evalbus_shared.contracts.outputs import Answer, Verdict
from evalbus_shared.contracts.report import Percentiles, Spending
from evalbus_shared.specs.models import Price

_PRICED_TOKENS = 1_000_000


class Meter:
    def __init__(self, numbers: NumberStore, key: Hashable, price: Price | None) -> None:
        self._numbers = numbers
        self._key = key
        self._price = price
        self._spent = Spending()

    def add(self, record: Answer | Verdict) -> None:
        usage, spent = record.usage, self._spent
        if usage is None:
            return
        spent.calls += usage.calls
        if usage.reused:
            spent.reused += 1
            return
        if usage.input_tokens is not None:
            spent.input_tokens = (spent.input_tokens or 0) + usage.input_tokens
        if usage.output_tokens is not None:
            spent.output_tokens = (spent.output_tokens or 0) + usage.output_tokens
        if record.error:
            return  # A quick refusal would flatter the latency.
        if usage.input_tokens is None or usage.output_tokens is None:
            spent.unknown += 1
        if usage.latency is not None:
            self._numbers.add((self._key, "latency"), record.position, usage.latency)
        if usage.first_token is not None:
            self._numbers.add((self._key, "first token"), record.position, usage.first_token)

    def reading(self) -> Spending:
        spent = self._spent.model_copy()
        if spent.calls == 0:
            spent.input_tokens, spent.output_tokens = (
                spent.input_tokens or 0,
                spent.output_tokens or 0,
            )
        if self._price and spent.input_tokens is not None and spent.output_tokens is not None:
            bill = spent.input_tokens * self._price.input + spent.output_tokens * self._price.output
            spent.cost = bill / _PRICED_TOKENS
        spent.latency = self._percentiles("latency")
        spent.first_token = self._percentiles("first token")
        return spent

    def _percentiles(self, name: str) -> Percentiles | None:
        seconds = self._numbers.values((self._key, name))
        if len(seconds) == 0:
            return None
        p50, p90, p95, p99 = np.percentile(seconds, [50, 90, 95, 99]).tolist()
        return Percentiles(p50=p50, p90=p90, p95=p95, p99=p99)
