"""Temporary files, for work that is too large for memory."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory


@contextmanager
def scratch_folder() -> Iterator[Path]:
    # The thread or process of cancelled work may still be writing there.
    with TemporaryDirectory(prefix="evalbus-", ignore_cleanup_errors=True) as name:
        yield Path(name)


@contextmanager
def scratch_database(path: Path) -> Iterator[sqlite3.Connection]:
    """One transaction, which need not survive a crash of the machine."""
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("PRAGMA synchronous = OFF")
        yield database
