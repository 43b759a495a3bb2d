"""Print each benchmark's table as Markdown, on one thread."""

import argparse
from pathlib import Path

from threadpoolctl import threadpool_limits

from benchmarks import auto, batch, files, group, local, online, search, streaming

BENCHMARKS = {
    benchmark.__name__: benchmark
    for benchmark in (
        online.accuracy,
        online.speed,
        online.constraints,
        online.low_rank,
        online.endurance,
        auto.auto_accuracy,
        auto.auto_noise,
        auto.auto_constraints,
        auto.auto_drift,
        auto.periodic_solves,
        auto.letter_ceiling,
        batch.published,
        batch.solvers,
        batch.peers,
        batch.solver_memory,
        batch.large_lmnn,
        batch.solver_threads,
        local.local,
        local.online_dann,
        local.dann_speed,
        local.few_labels,
        local.kernel_memory,
        search.search_quality,
        search.search_harm,
        search.search_speed,
        files.file_rate,
        files.file_scaling,
        files.file_limits,
        streaming.kafka_rate,
        streaming.kafka_solving,
        streaming.kafka_memory,
        streaming.kafka_kills,
        group.group_quality,
        group.group_rate,
        group.group_faults,
        group.group_sizes,
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that docs/benchmarks.md describes")
    parser.add_argument("--only", action="append", choices=BENCHMARKS)
    arguments = parser.parse_args()
    if not (arguments.data / "letter.npz").is_file():
        parser.error(f"{arguments.data} has no letter.npz")
    for name in arguments.only or BENCHMARKS:
        print(f"\n## {name}\n")
        with threadpool_limits(1):
            for number, row in enumerate(BENCHMARKS[name](arguments.data)):
                print(f"| {' | '.join(row)} |", flush=True)
                if number == 0:
                    print("|---" * len(row) + "|")


if __name__ == "__main__":
    main()
