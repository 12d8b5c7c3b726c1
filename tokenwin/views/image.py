"""Turn a chart or an SVG into an image, which takes the `images` extra and a Chrome or Chromium."""

import asyncio
import base64
import importlib.util
import json
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tokenwin import files
from tokenwin.errors import TokenwinError, gist, missing_extra

SUFFIXES = (".png", ".svg", ".pdf")
_PIXELS_PER_INCH = 96  # as in CSS
_DOTS_PER_INCH = 300
_TIMEOUT_S = 90


def check_can_save(path: Path) -> None:
    if importlib.util.find_spec("kaleido") is None:
        raise missing_extra(f"Saving {path}", "images")


def save_image(figure: Any, path: Path) -> None:
    """A chart at the size of a screen."""
    kind = path.suffix.lower()[1:]
    image = _plotted(figure, path, format=kind, width=1100, scale=2 if kind == "png" else 1)
    with files.replacing(path) as file:
        file.write(image)


def drawn(figure: Any, path: Path, inches: float) -> bytes:
    """A chart in the format that `path` names, scaled to that width."""
    width, height = figure.layout.width, figure.layout.height
    if path.suffix.lower() == ".png":
        return _plotted(figure, path, format="png", width=width, scale=inches * _DOTS_PER_INCH / width)
    # By way of SVG, since kaleido's own PDF has margins and a size of its own choosing.
    svg, tall = _plotted(figure, path, format="svg", width=width).decode(), inches * height / width
    svg = re.sub(r' width="[^"]*" height="[^"]*"', f' width="{inches}in" height="{tall:.3f}in"', svg, count=1)
    return svg.encode() if path.suffix.lower() == ".svg" else printed(svg, path, inches, tall)


def _plotted(figure: Any, path: Path, **options: Any) -> bytes:
    check_can_save(path)
    import kaleido

    options["height"] = figure.layout.height
    with _explained(path):
        # Without MathJax, which it would fetch from the network.
        image = kaleido.calc_fig_sync(json.loads(figure.to_json()), opts=options, kopts={"mathjax": False})
    return bytes(image)


def printed(svg: str, path: Path, width: float, height: float) -> bytes:
    """An SVG of that size in inches, as the PDF or the PNG that `path` names."""
    check_can_save(path)
    work = asyncio.wait_for(_printed(svg, path.suffix.lower(), width, height), _TIMEOUT_S)
    # On a thread of its own, since a notebook's already runs a loop.
    with _explained(path), ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, work).result()


async def _printed(svg: str, suffix: str, width: float, height: float) -> bytes:
    from choreographer import Browser  # kaleido's driver of the browser

    async with Browser(headless=True) as browser:
        tab = await browser.create_tab("about:blank")

        async def ask(command: str, **parameters: Any) -> Any:
            reply = await tab.send_command(command, params=parameters)
            if "error" in reply:
                raise RuntimeError(reply["error"]["message"])
            return reply["result"]

        style = f"@page{{size:{width}in {height}in;margin:0}}body{{margin:0}}svg{{position:absolute}}"
        frame = (await ask("Page.getFrameTree"))["frameTree"]["frame"]["id"]
        await ask(
            "Page.setDocumentContent", frameId=frame, html=f"<!doctype html><style>{style}</style>{svg}"
        )
        if suffix == ".pdf":
            result = await ask(
                "Page.printToPDF", preferCSSPageSize=True, printBackground=True, pageRanges="1"
            )
        else:
            clip = {"x": 0, "y": 0, "width": width * _PIXELS_PER_INCH, "height": height * _PIXELS_PER_INCH}
            clip["scale"] = _DOTS_PER_INCH / _PIXELS_PER_INCH
            result = await ask("Page.captureScreenshot", clip=clip, captureBeyondViewport=True)
        return base64.b64decode(result["data"])


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the browser's driver raises many kinds
        raise TokenwinError(
            f"Could not draw {path}: {gist(error)}. Images need Chrome or Chromium: "
            "put one on PATH, or run kaleido_get_chrome."
        ) from error
