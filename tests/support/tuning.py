"""Tunes the tests' process as `evalbus serve` tunes its own, since platforms run inside it."""

import gc
import os
import sys
from importlib.util import find_spec

import pytest

_THRESHOLDS = (50_000, 5, 5)

gc.set_threshold(*_THRESHOLDS)
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
if find_spec("sniffio") is None:
    # httpcore would search the whole path for this optional module, several times a request.
    sys.modules["sniffio"] = None


def pytest_collection_finish():
    """Or each full collection would walk every module and test that the suite has."""
    gc.freeze()


@pytest.fixture(autouse=True)
def _rare_garbage_collection():
    """A command that an earlier test ran in this process may have set its own."""
    gc.set_threshold(*_THRESHOLDS)
