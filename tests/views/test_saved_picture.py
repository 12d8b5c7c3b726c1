"""The picture that a saved notebook keeps of the widget. All runs here are synthetic."""

import base64
import io

import numpy as np
import pytest
from PIL import Image

import tokenwin as tw
from tests.builders import rollout, run
from tests.views.examples import INF, NAN, with_deltas

# The ends of ColorBrewer's RdBu, and the theme's three plain colours.
RED, BLUE, TIE, GREY, WHITE = "b2182b", "2166ac", "efeeea", "8d8d8d", "ffffff"


def output_of(shown, **options):
    return tw.explore(shown, **options)._picture.mime_bundle("hidden")


def cells(output, lines, columns):
    pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(output["image/png"]))).convert("RGB"))
    down, across = (
        ((np.arange(n) + 0.5) * size / n).astype(int)
        for n, size in zip((lines, columns), pixels.shape[:2], strict=True)
    )
    return [[bytes(pixels[y, x]).hex() for x in across] for y in down]


def test_each_cell_has_the_colour_of_its_delta():
    shown = run(
        with_deltas(0, [2, -2, 0.01, NAN]),
        with_deltas(1, [-INF, 2]),
        with_deltas(2, [2, 2, 2], misaligned=True),
    )
    output = output_of(shown, align="start")
    assert cells(output, 3, 4) == [[RED, BLUE, TIE, GREY], [BLUE, RED, WHITE, WHITE], [GREY] * 3 + [WHITE]]
    assert "Blue to red: \u22122 (teacher lowers) to +2 (teacher raises)." in output["text/html"]


def test_a_large_run_is_averaged_into_a_small_picture():
    noise = np.random.default_rng(0).normal(0, 1, (256, 512))
    output = output_of(run(*(with_deltas(i, row) for i, row in enumerate(noise))), n_bins=512)
    assert sum(map(len, output.values())) < 100_000
    assert "256 rollouts, with neighbours averaged" in output["text/html"]

    opposed = run(*(with_deltas(i, [(-1) ** i, 1]) for i in range(256)))
    assert cells(output_of(opposed, n_bins=2), 128, 2) == [[TIE, RED]] * 128


@pytest.mark.parametrize(
    ("teachers", "title"),
    [({("<b>", "c"): [-1] * 3}, "Mean delta for &lt;b&gt; / c"), ({}, "Mean student log-prob")],
)
def test_its_title_says_what_is_drawn_as_plain_text(teachers, title):
    assert f"<b>{title}</b>" in output_of(run(rollout(teachers=teachers)))["text/html"]
