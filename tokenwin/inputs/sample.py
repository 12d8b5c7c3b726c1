"""`sample`: the real run that comes with tokenwin."""

from pathlib import Path
from typing import Literal

from tokenwin.run import store
from tokenwin.run.run import Run


def sample() -> Run:
    """SmolLM2-135M-Instruct on easy problems, scored by itself and the 360M model under four contexts."""
    return Run(store.read(sample_file("run")))


def sample_file(name: Literal["run", "360M"]) -> Path:
    in_wheel = Path(__file__).with_name("sample_data") / f"{name}.parquet"
    return in_wheel if in_wheel.exists() else Path(__file__).parents[2] / "sample_data" / in_wheel.name
