"""`tw.heatmap`, on synthetic runs."""

import numpy as np
import plotly.io
import pytest

import tokenwin as tw
from tests.builders import PAIR, rollout, run
from tests.views.examples import with_controls

NAN, INF = float("nan"), float("inf")
OTHER = ("big", "full")


@pytest.fixture
def two():
    return run(
        rollout(3, student=[-3] * 4, teachers={PAIR: [-2, -1, -4, -5], OTHER: [-3] * 4}),
        rollout(7, student=[-3] * 2, teachers={PAIR: [-2.5, -3], OTHER: [-1] * 2}),
    )


def test_a_row_per_rollout_and_the_mean_delta_of_each_bin(two):
    trace = tw.heatmap(two, n_bins=2).data[0]
    assert list(trace.y) == ["3", "7"]
    assert list(trace.x) == [25, 75]
    assert trace.z.tolist() == [[1.5, -1.5], [0.5, 0]]
    assert tw.heatmap(two, n_bins=1, teacher="big").data[0].z.tolist() == [[0], [2]]


def test_windows_keep_their_positions_with_one_token_a_cell(two):
    last, first = tw.heatmap(two.last(3), n_bins=2).data[0], tw.heatmap(two.first(3)).data[0]
    assert (list(last.x), list(first.x)) == ([-3, -2, -1], [0, 1, 2])
    np.testing.assert_array_equal(last.z, [[2, -1, -2], [NAN, 0.5, 0]])
    np.testing.assert_array_equal(first.z, [[1, 2, -1], [0.5, 0, NAN]])


def test_unscored_misaligned_and_probability_zero_are_set_apart():
    gaps = run(rollout(0, teachers={PAIR: [NAN, -INF, -0.5]}), rollout(1, misaligned=True))
    values, unscored, zero = tw.heatmap(gaps.first(3)).data
    np.testing.assert_array_equal(values.z, [[NAN, NAN, 0.5], [NAN] * 3])
    np.testing.assert_array_equal(unscored.z, [[1, NAN, NAN], [1, 1, 1]])
    np.testing.assert_array_equal(zero.z, [[NAN, 1, NAN], [NAN] * 3])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_bins": 0}, "bins"),
        ({"align": "middle"}, "relative, start, end"),
        ({"tie": -1}, "tie"),
        ({"teacher": "x"}, "Its teachers are: teacher, big"),
    ],
)
def test_a_wrong_option_is_named(two, options, message):
    with pytest.raises(tw.InputError, match=message):
        tw.heatmap(two, **options)


def test_under_a_control_it_shows_the_teacher_minus_the_control():
    hinted = run(rollout(student=[-9, -9], teachers={PAIR: [-1, -4], ("teacher", "<wrong>"): [-3, -3]}))
    figure = tw.heatmap(hinted.minus("<wrong>").first(2))
    assert figure.data[0].z.tolist() == [[2, -1]]
    assert figure.data[0].colorbar.ticktext[2] == "+2 above &#60;wrong&#62;"
    assert figure.layout.title.text == "Teacher: teacher / context (minus &#60;wrong&#62;)"


def test_under_a_loss_it_shows_the_push_on_that_scale():
    shown = with_controls().with_loss("trl-gkd")
    pushes = shown.tokens().query("teacher == 'big' and context == 'full'").groupby("rollout")["push"]
    means = tw.heatmap(shown, 1, teacher="big").data[0]
    np.testing.assert_allclose(means.z[:, 0], pushes.mean(), atol=1e-7)
    assert means.colorbar.title.text.startswith("mean push<br>")
    single = tw.heatmap(shown.first(40), teacher="big").data[0]
    np.testing.assert_array_equal(single.z[1], pushes.get_group(1))
    # The JSD pushes by a sixteenth of a small delta at most: 2 nats become 0.125, and the tie 0.003125.
    assert single.colorbar.ticktext[2] == "+0.125 training raises"
    assert single.colorscale[5][0] == pytest.approx(0.5 + 0.003125 / 0.25)


@pytest.mark.slow
def test_plotly_draws_markup_literally(page):
    pieces = ["<b>", "$x$", "%{y}", "&amp;", "</script>"]
    figure = tw.heatmap(run(rollout(pieces=pieces, teachers={("<i>t</i>", "c"): [-0.5] * 5})).first(5))
    page.set_content(plotly.io.to_html(figure, include_plotlyjs=True))
    page.wait_for_selector(".heatmap-label")
    assert page.locator(".heatmap-label").all_text_contents() == pieces
    assert "<i>t</i> / c" in page.locator(".gtitle").text_content()
    page.evaluate("Plotly.Fx.hover(document.querySelector('.js-plotly-plot'), {xval: 2, yval: 0})")
    assert "%{y}" in page.locator(".hovertext").text_content()


@pytest.mark.slow
def test_the_colour_bars_title_is_clear_of_its_top_label_at_any_size(two, page):
    page.set_content(plotly.io.to_html(tw.heatmap(two), include_plotlyjs=True))
    for height in (320, 700, 1200):
        page.evaluate(f"Plotly.relayout(document.querySelector('.js-plotly-plot'), {{height: {height}}})")
        title = page.locator(".cbtitle tspan.line").first.bounding_box()
        label = page.locator(".cbaxis text", has_text="raises").bounding_box()
        assert title["y"] + title["height"] < label["y"]
