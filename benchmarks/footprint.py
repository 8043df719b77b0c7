"""What a sample costs, time and memory as a run grows, and the time to start."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from statistics import median

import psutil

from benchmarks.bench import EVALBUS, Bench, Finding, Load, timed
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
        before = {name: _cpu_seconds(process) for name, process in processes.items()}
        bench.evalbus(load, cluster)
        spent = {name: _cpu_seconds(process) - before[name] for name, process in processes.items()}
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


def _cpu_seconds(process: Process) -> float:
    """With that of its helper processes, running or ended."""
    parent = psutil.Process(process.pid)
    times = [member.cpu_times() for member in (parent, *parent.children(recursive=True))]
    return sum(cpu.user + cpu.system + cpu.children_user + cpu.children_system for cpu in times)
