"""Calls, tokens, cost and waiting times of one endpoint."""

from collections import Counter
from collections.abc import Hashable
from math import fsum

import numpy as np

from evalbus_reporter.gathering.numbers import NumberStore
from evalbus_shared.contracts.outputs import Answer, Spent, Usage, Verdict
from evalbus_shared.contracts.report import Percentiles, Spending
from evalbus_shared.specs.models import Price


class Meter:
    """`receipts` have all that was sent, but for a killed process's last moment and what release 1
    sent. The present records have those, so each total is the larger of the two.
    """

    def __init__(
        self, numbers: NumberStore, key: Hashable, price: Price | None, receipts: list[Spent]
    ) -> None:
        self.unknown_finishes: Counter[str] = Counter()
        self._receipts = receipts
        self._numbers = numbers
        self._key = key
        self._price = price
        self._spent = Spent(task=0, model=None)
        self._reused = 0

    def add(self, record: Answer | Verdict) -> None:
        if record.usage is None:
            return
        if record.unknown_finish:
            self.unknown_finishes[record.unknown_finish] += 1
        self.add_usage(record.position, record.usage, has_failed=record.error is not None)

    def add_usage(self, position: int, usage: Usage, has_failed: bool) -> None:
        spent = self._spent
        spent.calls += usage.calls
        if usage.reused:
            self._reused += 1
            return
        if usage.input_tokens is not None:
            spent.input_tokens = (spent.input_tokens or 0) + usage.input_tokens
        if usage.output_tokens is not None:
            spent.output_tokens = (spent.output_tokens or 0) + usage.output_tokens
        if has_failed:
            return  # A quick refusal would flatter the latency.
        if usage.input_tokens is None or usage.output_tokens is None:
            spent.unknown += 1
        if usage.latency is not None:
            self._numbers.add((self._key, "latency"), position, usage.latency)
        if usage.first_token is not None:
            self._numbers.add((self._key, "first token"), position, usage.first_token)

    @property
    def recorded_calls(self) -> int:
        return self._spent.calls

    def reading(self) -> Spending:
        own, receipts = self._spent, self._receipts
        spent = Spending(
            calls=max(own.calls, sum(each.calls for each in receipts)),
            reused=self._reused,
            unknown=max(own.unknown, sum(each.unknown for each in receipts)),
            input_tokens=_larger(own.input_tokens, [each.input_tokens for each in receipts]),
            output_tokens=_larger(own.output_tokens, [each.output_tokens for each in receipts]),
        )
        if spent.calls == 0:
            spent.input_tokens = spent.output_tokens = 0
        spent.cost = self._cost(spent)
        spent.latency = self._percentiles("latency")
        spent.first_token = self._percentiles("first token")
        return spent

    def _cost(self, spent: Spending) -> float | None:
        """A rescore may have brought a judge with another price, or with none."""
        if self._price is None or spent.input_tokens is None or spent.output_tokens is None:
            return None
        read, written, earlier_costs = spent.input_tokens, spent.output_tokens, []
        for receipt in self._receipts:
            tokens = (receipt.input_tokens or 0, receipt.output_tokens or 0)
            if receipt.price != self._price and any(tokens):
                if receipt.price is None:
                    return None
                earlier_costs.append(receipt.price.of(*tokens))
                read, written = read - tokens[0], written - tokens[1]
        return fsum([self._price.of(read, written), *earlier_costs])

    def _percentiles(self, name: str) -> Percentiles | None:
        seconds = self._numbers.values((self._key, name))
        if len(seconds) == 0:
            return None
        p50, p90, p95, p99 = np.percentile(seconds, [50, 90, 95, 99]).tolist()
        return Percentiles(p50=p50, p90=p90, p95=p95, p99=p99)


def _larger(of_records: int | None, of_receipts: list[int | None]) -> int | None:
    told = [count for count in of_receipts if count is not None]
    return max(of_records or 0, sum(told)) if told else of_records
