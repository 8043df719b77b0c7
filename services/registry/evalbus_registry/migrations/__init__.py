"""Turns a store of format 1 or 2 into one of the present format. No other code knows those.

The migrations run in the order of this list, each over the whole store. Until `sealing`, what is
stored may not fit today's types, so they work on plain JSON. `frame.py` says how to write one.
"""

from evalbus_registry.migrations import calls, datasets, release_1, runs, scorers, scores, sealing
from evalbus_registry.migrations.frame import Migration, Sweep, each_document, each_run
from evalbus_registry.migrations.upgrading import Upgrade
from evalbus_shared.platform.ports.backends import Backends
from evalbus_shared.platform.store.receipts import JOURNAL, REUSABLE

IN_ORDER: list[Migration] = [
    each_run(
        release_1.upgrade_run,
        scores.upgrade_run,
        runs.upgrade_state,
        scorers.upgrade_run,
        runs.upgrade_reports,
        runs.say_which_headlines_are_shares,
    ),
    each_document(JOURNAL, calls.upgrade_journal_page),
    each_document(REUSABLE, calls.upgrade_reusable_answer),
    Sweep("benchmarks", scorers.upgrade_benchmark),
    each_document("datasets", datasets.give_notes_their_codes),
    # From here on, every shape is today's.
    sealing.seal_secrets,
    runs.index_runs,
    runs.empty_work_queues,
]


async def upgrade(backends: Backends) -> None:
    """Returns once the store has the present format, whichever registry has done the work."""
    await Upgrade(backends, IN_ORDER).finish()
