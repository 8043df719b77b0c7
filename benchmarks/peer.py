"""lm-evaluation-harness on the same calls, through its Python API and offline.

It is installed into an environment of its own on first use.
"""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.bench import Bench, Finding, Load, timed

_REQUIREMENT = "lm-eval[api]==0.4.13"
_ENVIRONMENT = Path(__file__).parents[1] / ".venv-lm-eval"

_PROGRAM = """
import sys
from lm_eval import simple_evaluate

url, rows, concurrency = sys.argv[1:]
task = {
    "task": "t",
    "dataset_path": "json",
    "dataset_kwargs": {"data_files": {"test": rows}},
    "test_split": "test",
    "output_type": "generate_until",
    "doc_to_text": "input",
    "doc_to_target": "reference",
    "metric_list": [{"metric": "exact_match", "aggregation": "mean", "higher_is_better": True}],
}
model = {"model": "m", "base_url": f"{url}/chat/completions", "num_concurrent": int(concurrency)}
simple_evaluate(
    model="local-chat-completions",
    model_args=model,
    tasks=[task],
    apply_chat_template=True,
    bootstrap_iters=0,
)
"""


def lm_eval(bench: Bench) -> Iterator[Finding]:
    load = Load("instant", samples=30_000, concurrency=64)
    arguments = [bench.url(load), str(bench.rows(load.samples)), str(load.concurrency)]
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(bench.new_folder())}
    bare, ours = bench.bare(load), bench.evalbus(load)
    bench.traffic()
    theirs = timed([harness_python(), "-c", _PROGRAM, *arguments], offline)
    assert bench.traffic().calls == load.samples
    timings = {"evalbus": ours, "lm-evaluation-harness": theirs, "the bare loop": bare}
    detail = ", ".join(
        f"{name} {timing.cpu_seconds / load.samples * 1000:.2f} ms of CPU a sample"
        for name, timing in timings.items()
    )
    ratio = theirs.seconds / ours.seconds
    yield Finding("Rate against lm-evaluation-harness's", ratio, detail, at_least=1)


def harness_python(*more_packages: str) -> Path:
    python = _ENVIRONMENT / "bin" / "python"
    subprocess.run([sys.executable, "-m", "venv", _ENVIRONMENT], check=True)
    subprocess.run(
        [python, "-m", "pip", "install", "--quiet", _REQUIREMENT, *more_packages], check=True
    )
    return python
