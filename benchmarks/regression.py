"""Against release 2, with which it takes turns: at the throughput benchmarks, and at `make run`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

from benchmarks.bench import Bench, Finding, Load, timed
from benchmarks.throughput import INSTANT, LONG_TAIL, STEADY
from devstack.cluster import Cluster
from devstack.releases import RELEASE_2

_ROUNDS = {INSTANT: 6, STEADY: 4, LONG_TAIL: 1}
_CHECKOUT = Path(__file__).parents[1]
_FIRST_RUNS = 2


@dataclass(frozen=True)
class _Contender:
    bench: Bench
    cluster: Cluster | None = None

    def rate(self, load: Load) -> float:
        timing = self.bench.evalbus(load, self.cluster)
        if load.latency == STEADY.latency:  # It is measured from the first call to the last.
            return self.bench.traffic().rate
        return load.samples / timing.seconds


def release_2(bench: Bench) -> Iterator[Finding]:
    released = bench.of_release(RELEASE_2)
    yield from _compare("embedded", _Contender(bench), _Contender(released))
    with bench.cluster() as ours, released.cluster() as theirs:
        yield from _compare("real servers", _Contender(bench, ours), _Contender(released, theirs))


def _compare(back_end: str, present: _Contender, released: _Contender) -> Iterator[Finding]:
    for load, rounds in _ROUNDS.items():
        now: list[float] = []
        then: list[float] = []
        turns = [(present, now), (released, then)]
        for extra in range(rounds):  # Another size is another file, so each round uploads.
            for contender, rates in turns:
                rates.append(contender.rate(replace(load, samples=load.samples + extra)))
            turns.reverse()
        detail = f"{median(now):,.0f} samples a second, release 2 {median(then):,.0f}"
        name = f"Against release 2: {load.latency} endpoint, {back_end}"
        yield Finding(name, median(now) / median(then), detail, at_least=0.98)


def first_run(bench: Bench) -> Iterator[Finding]:
    now: list[float] = []
    then: list[float] = []
    for _ in range(_FIRST_RUNS):
        now.append(_seconds_to_a_first_report(bench, "HEAD"))
        then.append(_seconds_to_a_first_report(bench, RELEASE_2))
    detail = f"{median(now):.0f} s, release 2 {median(then):.0f} s"
    yield Finding("`make run` in a fresh clone", median(now) / median(then), detail, at_most=1.1)


def _seconds_to_a_first_report(bench: Bench, commit: str) -> float:
    clone = bench.new_folder()
    timed(["git", "clone", _CHECKOUT, clone])
    timed(["git", "-C", clone, "checkout", commit])
    empty_caches = {name: str(bench.new_folder()) for name in ("PIP_CACHE_DIR", "UV_CACHE_DIR")}
    return timed(["make", "-C", clone, "run", "ARGS="], empty_caches).seconds
