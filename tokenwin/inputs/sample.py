"""`sample`: the real run that comes with tokenwin."""

from pathlib import Path

from tokenwin.run import store
from tokenwin.run.run import Run


def sample() -> Run:
    """SmolLM2-135M-Instruct on 24 easy problems, scored by itself and the 360M model under four contexts."""
    in_wheel = Path(__file__).with_name("sample.parquet")
    in_clone = Path(__file__).parents[2] / "sample_data" / "run.parquet"
    return Run(store.read(in_wheel if in_wheel.exists() else in_clone))
