"""`report` against the Parquet floor: `python -m benchmarks.report`."""

import json
import statistics
import sys

from benchmarks.measure import REPEATS, TOKENIZER, TOKENWIN, Results, cost_of, typical, workload


def main() -> None:
    folder, results = workload(), Results()
    floors, printed, pages = [], [], []
    for _ in range(REPEATS):  # by turns, so that all meet the same load
        floor = cost_of(sys.executable, "-m", "benchmarks.floor", folder / "eval.jsonl", TOKENIZER)
        floors.append(json.loads(floor.stdout)["from_parquet"])
        printed.append(cost_of(*TOKENWIN, "report", folder / "run.parquet"))
        pages.append(cost_of(*TOKENWIN, "report", folder / "run.parquet", "--output", folder / "report.html"))
    once, ten = typical(printed), cost_of(*TOKENWIN, "report", folder / "run-x10.parquet")
    for what, cost in (("`report`", once), ("`report --output report.html`", typical(pages))):
        results.ratio(f"{what}, to the floor", cost.seconds, statistics.median(floors))
        results.amount("its memory", cost.megabytes, "MB")
    results.ratio("`report` on 10 x the run, to 1 x", ten.seconds, once.seconds)
    results.ratio("its memory, to 1 x", ten.megabytes, once.megabytes, "MB")


if __name__ == "__main__":
    main()
