"""Save a figure as PNG, SVG or PDF, which takes kaleido and a Chrome or Chromium."""

import importlib.util
import json
from pathlib import Path
from typing import Any

from tokenwin import files
from tokenwin.errors import TokenwinError, gist, missing_extra

SUFFIXES = (".png", ".svg", ".pdf")


def check_can_save(path: Path) -> None:
    if importlib.util.find_spec("kaleido") is None:
        raise missing_extra(f"Saving {path}", "images")


def save_image(figure: Any, path: Path) -> None:
    import kaleido

    kind = path.suffix.lower()[1:]
    options = {
        "format": kind,
        "width": 1100,
        "height": figure.layout.height,
        "scale": 2 if kind == "png" else 1,
    }
    try:
        # Without MathJax, which it would fetch from the network.
        image = kaleido.calc_fig_sync(json.loads(figure.to_json()), opts=options, kopts={"mathjax": False})
    except Exception as error:  # it passes on those of the browser's driver
        raise TokenwinError(
            f"Could not draw {path}: {gist(error)}. Images need Chrome or Chromium: "
            "put one on PATH, or run kaleido_get_chrome."
        ) from error
    with files.replacing(path) as file:
        file.write(image)
