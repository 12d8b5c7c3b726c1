"""`sample`: the real runs that come with tokenwin."""

from pathlib import Path
from typing import Literal

from tokenwin.errors import InputError
from tokenwin.run import store
from tokenwin.run.run import Run


def sample(name: Literal["run", "training", "images"] = "run") -> Run:
    """Open one of the real runs that come with tokenwin. It needs no model and no download.

    Args:
        name: "run" is SmolLM2-135M-Instruct on easy problems, scored by itself and by the 360M model under
            four contexts. "training" is the log of 20 steps in which the 360M model is distilled into it.
            "images" is SmolVLM-256M-Instruct describing drawn shapes, scored again with a blank image and
            with other images.

    Example:
        >>> run = tw.sample()
        >>> most_raised = run.tokens().nlargest(5, "delta")
        >>> curves = tw.curves(tw.sample("training"))
    """
    if name not in ("run", "training", "images"):
        raise InputError(f'The bundled runs are "run", "training" and "images", not {name!r}.')
    return Run(store.read(sample_file(name)))


def sample_file(name: Literal["run", "360M", "training", "images"]) -> Path:
    in_wheel = Path(__file__).with_name("sample_data") / f"{name}.parquet"
    return in_wheel if in_wheel.exists() else Path(__file__).parents[2] / "sample_data" / in_wheel.name
