"""Pick 512 problems of 1.8M synthetic rows in DAPO's layout: `python -m benchmarks.problems`."""

import json
import random
import sys
import tempfile
from pathlib import Path

from benchmarks.measure import Results, cost_of

PROMPTS, COPIES, PICKED = 18_000, 100, 512
_ITSELF = (sys.executable, "-m", "benchmarks.problems")


def write(folder: str) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    rng = random.Random(0)
    words = ["".join(rng.choices("abcdefghijklmnop", k=rng.randint(2, 8))) for _ in range(5000)]
    rows = [
        {
            "data_source": "synthetic",
            "prompt": [{"role": "user", "content": " ".join(rng.choices(words, k=90)) + "\nAnswer: $Answer"}],
            "ability": "MATH",
            "reward_model": {"ground_truth": str(rng.randrange(1000)), "style": "rule"},
            "extra_info": {"index": f"{rng.getrandbits(128):032x}"},
        }
        for _ in range(PROMPTS)
    ]
    text = "".join(json.dumps(row) + "\n" for row in rows)
    with Path(folder, "set.jsonl").open("w") as file:
        file.writelines([text] * COPIES)
    # One row group is the hardest case for memory.
    table = pa.concat_tables([pa.Table.from_pylist(rows)] * COPIES)
    pq.write_table(table, Path(folder, "set.parquet"), row_group_size=len(table))


def pick(path: str, how: str) -> None:
    import warnings

    from tokenwin.scoring.options import Options
    from tokenwin.scoring.planning.selection import from_datasets

    warnings.simplefilter("ignore")  # of the repeats
    options = Options(student="unused", dataset=path, max_problems=PICKED, shuffle=how == "shuffled")
    assert len(from_datasets(options).problems) == PICKED


def scan(path: str) -> None:
    """The yardstick: parse every row, and keep nothing."""
    if path.endswith(".parquet"):
        import pyarrow.parquet as pq

        for batch in pq.ParquetFile(path).iter_batches(1024):
            batch.to_pylist()
    else:
        with open(path, "rb") as file:
            for line in file:
                json.loads(line)


def main() -> None:
    results = Results()
    with tempfile.TemporaryDirectory() as folder:
        cost_of(*_ITSELF, "write", folder)
        for kind in ("Parquet", "JSONL"):
            path = Path(folder, f"set.{kind.lower()}")
            floor = cost_of(*_ITSELF, "scan", path)
            for how in ("first", "shuffled"):
                cost = cost_of(*_ITSELF, "pick", path, how)
                results.ratio(f"{kind}, {how}, to parsing every row", cost.seconds, floor.seconds)
                results.amount("its memory", cost.megabytes, "MB")


if __name__ == "__main__":
    step, *arguments = sys.argv[1:] or ["main"]
    {"main": main, "write": write, "pick": pick, "scan": scan}[step](*arguments)
