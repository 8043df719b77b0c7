"""Packed files: the memory that Parquet takes, and the time to refuse a file past its limit."""

import gzip
import json
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

import pyarrow
from pyarrow import json as arrow_json
from pyarrow import parquet

from benchmarks.bench import EVALBUS, Bench, Finding
from benchmarks.footprint import peak_megabytes

_MIB = 2**20


def packed(bench: Bench) -> Iterator[Finding]:
    peaks, seconds = [], 0.0
    for rows in (100_000, 1_000_000):
        file = bench.new_folder() / "rows.parquet"
        parquet.write_table(arrow_json.read_json(bench.rows(rows)), file)
        with peak_megabytes() as by_process:
            seconds = _read(file, refused=False)
        peaks.append(max(by_process.values()))
    detail = f"{peaks[1]:.0f} MB against {peaks[0]:.0f} MB"
    yield Finding(
        "Memory for ten times the Parquet rows", peaks[1] / peaks[0], detail, at_most=1.25
    )

    for file in (_gzip_of_20_gib(bench.new_folder()), _parquet_of_20_gib(bench.new_folder())):
        taken = _read(file, refused=True)
        size = file.stat().st_size / 1e6
        detail = (
            f"{size:.1f} MB refused in {taken:.1f} s; a million rows are read in {seconds:.1f} s"
        )
        yield Finding(f"Refusing {file.name}", taken / seconds, detail, at_most=0.5)


def _read(file: Path, refused: bool) -> float:
    """A dry run uploads the file, checks every row, and stops there."""
    task = {"name": "t", "files": [file.name], "metrics": ["accuracy"]}
    spec = file.with_name("eval.json")
    spec.write_text(json.dumps({"models": [{"name": "m", "protocol": "offline"}], "tasks": [task]}))
    started = time.monotonic()
    command = [EVALBUS, "run", str(spec), "--dry-run", "--data", str(file.with_name("store"))]
    done = subprocess.run(command, capture_output=True, text=True)
    assert ("the limit for such a file" in done.stderr) == refused == bool(done.returncode), done
    return time.monotonic() - started


def _gzip_of_20_gib(folder: Path) -> Path:
    path = folder / "20-GiB.jsonl.gz"
    path.write_bytes(gzip.compress(b'{"input": "xx"}\n' * _MIB) * 1280)
    return path


def _parquet_of_20_gib(folder: Path) -> Path:
    path = folder / "20-GiB.parquet"
    column = pyarrow.DictionaryArray.from_arrays([0] * 20 * 1024, ["x" * _MIB])
    parquet.write_table(pyarrow.table({"input": column}), path, store_schema=False)
    return path
