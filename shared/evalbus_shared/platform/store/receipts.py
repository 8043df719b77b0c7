"""What was sent for a run. Runners and judges write it, and the registry hands it to the report.

A step's output has only the calls behind its present records. Receipts also have those that a
retry or a rescore replaced, and those that a crash, a cancel or `stop` made useless.
"""

from evalbus_shared.domain.outputs import Spent
from evalbus_shared.platform.ports.documents import Documents, Selection
from evalbus_shared.platform.store.collection import Collection, Document

JOURNAL, LEDGERS, REUSABLE = "call_journal", "call_ledgers", "call_answers"


class Receipt(Document):
    """One writer's own totals, so that a write that is repeated counts nothing twice."""

    run: str
    writer: str
    spent: list[Spent] = []

    def key(self) -> str:
        return f"{self.run}/{self.writer}"


class Receipts:
    """A `run` is WORKSPACE/ID."""

    def __init__(self, documents: Documents) -> None:
        self._receipts = Collection(documents, "call_receipts", Receipt)

    async def save(self, receipt: Receipt) -> None:
        def bring_up_to_date(stored: Receipt) -> None:
            stored.spent = receipt.spent

        await self._receipts.update(receipt.key(), bring_up_to_date, missing=lambda: receipt)

    async def spent_by(self, run: str) -> list[Spent]:
        receipts = self._receipts.scan(Selection(f"{run}/"))
        return [spent async for receipt in receipts for spent in receipt.spent]
