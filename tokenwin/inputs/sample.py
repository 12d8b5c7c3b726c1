"""`sample`: the real runs that come with tokenwin."""

from pathlib import Path
from typing import Literal, get_args

from tokenwin.errors import InputError, did_you_mean
from tokenwin.run import store
from tokenwin.run.run import Run

Name = Literal["run", "training", "images"]


def sample(name: Name = "run") -> Run:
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
    return Run(store.read(sample_file(checked_name(name))))


def checked_name(name: str) -> Name:
    names: tuple[Name, ...] = get_args(Name)
    if name not in names:
        raise InputError(
            f'The bundled runs are "run", "training" and "images", not {name!r}{did_you_mean(name, names)}.'
        )
    return names[names.index(name)]


def sample_file(name: Name | Literal["360M"]) -> Path:
    in_wheel = Path(__file__).with_name("sample_data") / f"{name}.parquet"
    return in_wheel if in_wheel.exists() else Path(__file__).parents[2] / "sample_data" / in_wheel.name
