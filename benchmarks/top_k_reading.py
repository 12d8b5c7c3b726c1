"""Reading runs that hold the top 20: `python -m benchmarks.top_k_reading [ROLLOUTS ...]`. Writes 5 GB."""

import sys

from benchmarks.explorer import served_cost
from benchmarks.measure import TOKENWIN, Results, cost_of, data_folder

# With the imports that no report can do without.
READ = """
import sys, pandas, pyarrow.parquet, scipy.special
file = pyarrow.parquet.ParquetFile(sys.argv[1])
for group in range(file.num_row_groups):
    file.read_row_group(group, use_threads=False)
"""


def main(sizes: list[int]) -> None:
    folder, results = data_folder(), Results()
    for n in sizes:
        run, plain = (folder / f"{name}-{n}.parquet" for name in ("top-k", "plain"))
        if not run.exists():
            cost_of(sys.executable, "-m", "benchmarks.top_k_workload", folder, n)
        for what, cost in (("`show`", cost_of(*TOKENWIN, "show", run)), ("`plot --serve`", served_cost(run))):
            results.amount(f"{what}, {n} rollouts, in {cost.seconds:.1f} s", cost.megabytes, "MB")
        for command, times in (("report", 1), ("compare", 2)):
            ours, theirs = (cost_of(*TOKENWIN, command, *[path] * times) for path in (run, plain))
            results.ratio(f"`{command}`, {n} rollouts, to no top-k", ours.seconds, theirs.seconds)
            results.amount("its memory", ours.megabytes, "MB")
        reading = cost_of(sys.executable, "-c", READ, run)
        for loss in ("slime", "trl-gkd"):
            ours = cost_of(*TOKENWIN, "report", run, "--loss", loss)
            results.ratio(f"`report --loss {loss}`, to reading the columns", ours.seconds, reading.seconds)
            results.amount("its memory", ours.megabytes, "MB")


if __name__ == "__main__":
    main(list(map(int, sys.argv[1:])) or [32, 320])
