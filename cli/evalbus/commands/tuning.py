"""Settings for the whole process. Only the command makes them, since the SDK is a guest."""

import atexit
import gc
import os

_M_ARENA_MAX = -8


def tune_process() -> None:
    # Imports and samples make many objects but few cycles, and the exit needs no sweep.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # The statistics' matrices are small, and idle threads of NumPy and SciPy spin on every core.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def tune_for_one_run() -> None:
    """Loading the services makes some 200,000 objects that last, so a sweep finds nothing."""
    gc.set_threshold(500_000)


def tune_for_serving() -> None:
    """glibc keeps a heap for each thread, and the stores' many threads would each keep theirs."""
    import ctypes

    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)
