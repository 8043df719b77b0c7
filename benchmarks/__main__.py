"""Runs the named benchmarks, by default the usual ones. Exits 1 if a target is missed."""

import argparse
import sys

from benchmarks import (
    bench,
    browsing,
    editing,
    experiments,
    footprint,
    functions,
    intake,
    leaderboard,
    metrics,
    million,
    packed,
    peer,
    regression,
    sdk,
    sharing,
    stalls,
    throughput,
    turns,
)

USUAL = [
    throughput.instant,
    throughput.steady,
    throughput.long_tail,
    throughput.conversations,
    throughput.scale_out,
    functions.functions,
    sharing.fairness,
    stalls.stalls,
    sharing.reads,
    sharing.small_runs,
    leaderboard.leaderboard,
    footprint.cost,
    footprint.streaming,
    footprint.growth,
    footprint.long_answers,
    footprint.start_up,
    sdk.sdk,
    turns.per_turn,
    packed.packed,
    editing.editing,
    browsing.browsing,
    experiments.load_sweep,
    experiments.history,
    experiments.comparing,
    metrics.metrics,
]
ON_REQUEST = [
    intake.intake,
    intake.intake_memory,
    million.million,
    million.exports,
    regression.release_2,
    regression.first_run,
    peer.lm_eval,
]
BY_NAME = {benchmark.__name__: benchmark for benchmark in [*USUAL, *ON_REQUEST]}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=", ".join(BY_NAME))
    names = parser.parse_args().names
    if unknown := set(names) - set(BY_NAME):
        parser.error(f"there is no benchmark {', '.join(unknown)}")
    all_met = True
    with bench.opened() as shared:
        for benchmark in [BY_NAME[name] for name in names] or USUAL:
            for finding in benchmark(shared):
                print(finding, flush=True)
                all_met &= finding.is_met
    sys.exit(0 if all_met else 1)


if __name__ == "__main__":
    main()
