"""What a sample costs, time and memory as a run grows, and the time to start."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from statistics import median

import psutil

from benchmarks.bench import EVALBUS, Bench, Finding, Load, Timing, cpu_seconds, timed
from devstack.processes import Process

_STARTS = 21
_SERVERS = ("mongod", "minio", "nats-server")


def cost(bench: Bench) -> Iterator[Finding]:
    load = Load("instant", samples=100_000, concurrency=64)
    with bench.cluster() as cluster:
        processes: dict[str, Process] = {
            **{name: replicas[0] for name, replicas in cluster.services.items()},
            "NATS": cluster.nats,
            "MongoDB": cluster.mongo,
            "MinIO": cluster.minio,
        }
        before = {name: cpu_seconds(process) for name, process in processes.items()}
        bench.evalbus(load, cluster)
        spent = {name: cpu_seconds(process) - before[name] for name, process in processes.items()}
    microseconds = {name: seconds / load.samples * 1e6 for name, seconds in spent.items()}
    detail = ", ".join(f"{name} {share:.0f}" for name, share in microseconds.items())
    yield Finding("Microseconds of CPU a sample, real servers", sum(microseconds.values()), detail)


def growth(bench: Bench) -> Iterator[Finding]:
    for name, servers in (("embedded", nullcontext()), ("real servers", bench.cluster())):
        with servers as cluster, peak_megabytes() as peaks:
            small = bench.evalbus(Load("offline", 100_000, 1), cluster).seconds
            large = bench.evalbus(Load("offline", 1_000_000, 1), cluster).seconds
        detail = f"{large:.1f} s against {small:.1f} s"
        yield Finding(f"Ten times the samples, {name}", large / small, detail, at_most=11)
        largest = max(peaks, key=peaks.__getitem__)
        yield Finding(f"Largest process in MB, {name}", peaks[largest], largest, at_most=500)


def long_answers(bench: Bench) -> Iterator[Finding]:
    for samples in (4_000, 40_000):
        load = Load("instant", samples, concurrency=64, tokens=25_000)
        for name, servers in (("embedded", nullcontext()), ("real servers", bench.cluster())):
            with servers as cluster, peak_megabytes() as peaks:
                seconds = bench.evalbus(load, cluster).seconds
            largest = max(peaks, key=peaks.__getitem__)
            work = f"Largest process in MB, {samples:,} answers of 100 kB, {name}"
            yield Finding(work, peaks[largest], f"{largest}, {seconds:.0f} s", at_most=400)


def streaming(bench: Bench) -> Iterator[Finding]:
    """A run of short answers is taken off, which leaves what the further tokens cost."""
    short, long = (Load("instant", 256, 256, tokens=n, streams=True) for n in (50, 1_050))
    tokens = long.samples * (long.tokens - short.tokens)

    def microseconds(run: Callable[[Load], Timing]) -> float:
        return (run(long).cpu_seconds - run(short).cpu_seconds) / tokens * 1e6

    rounds = [(microseconds(bench.evalbus), microseconds(bench.bare)) for _ in range(3)]
    ours, bare = map(median, zip(*rounds, strict=True))
    detail = f"{ours:.1f} µs, the bare loop {bare:.1f} µs"
    yield Finding("CPU for a streamed token", ours / bare, detail, at_most=1.25)


def start_up(bench: Bench) -> Iterator[Finding]:
    demo = bench.new_folder()
    timed([EVALBUS, "init", demo])
    imports, helps, quickstarts = [], [], []
    for _ in range(_STARTS):
        imports.append(timed([sys.executable, "-c", "import aiohttp, pydantic"]).seconds)
        helps.append(timed([EVALBUS, "--help"]).seconds)
        run: list[str | Path] = [EVALBUS, "run", demo / "eval.yaml", "--data", bench.new_folder()]
        quickstarts.append(timed(run).seconds)
    for work, times, most in (("evalbus --help", helps, 1.5), ("The quickstart", quickstarts, 5)):
        detail = f"{median(times):.2f} s, the two imports {median(imports):.2f} s"
        yield Finding(work, median(times) / median(imports), detail, at_most=most)


@contextmanager
def peak_megabytes() -> Iterator[dict[str, float]]:
    """The most resident memory of each of evalbus's processes below this one, by its command."""
    peaks: dict[str, float] = {}
    is_over = threading.Event()

    def watch() -> None:
        while not is_over.wait(0.1):
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    if process.name() not in _SERVERS:
                        command = " ".join(Path(word).name for word in process.cmdline()[1:5])
                        megabytes = process.memory_info().rss / 1e6
                        peaks[command] = max(megabytes, peaks.get(command, 0))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peaks
    finally:
        is_over.set()
        watcher.join()
