"""What every chart shares: the choice of pairs, the intervals, and the layout for a paper."""

import copy
import pickle

import numpy as np
import plotly.graph_objects as go
import plotly.io
import pytest

import tokenwin as tw
from tests.builders import rollout, run
from tokenwin.views.charts.paper_chart import for_paper

SMALL, LARGE = "small", "Qwen3-235B-A22B-Thinking-2507"
DELTAS = {(SMALL, "answer_only"): 1, (SMALL, "wrong_answer"): 0.5, (LARGE, "answer_only"): -2}
DELTAS[LARGE, "wrong_answer"] = -0.5
pytestmark = pytest.mark.filterwarnings("ignore:step 0 and step 1 share")
CHARTS = {
    "profile": tw.profile_chart,
    "delta": tw.delta_chart,
    "outcome": tw.outcome_chart,
    "contrast": tw.contrast_chart,
    "breakdown": lambda r, **pairs: tw.breakdown_chart(r, "class", **pairs),
    "pushed": tw.pushed_chart,
    "weights": tw.weights_chart,
    "heatmap": tw.heatmap,
    "curves": tw.curves_chart,
    "compare": lambda r, **pairs: tw.compare_chart(tw.compare(r), "mean_delta", **pairs),
}


def four_pairs(large=LARGE, more_pieces=()):
    pieces = [" word", "7", "+", ",", " 答案", *more_pieces]
    student = np.full(len(pieces), -3)
    teachers = {(t.replace(LARGE, large), c): student + delta for (t, c), delta in DELTAS.items()}
    return run(*(rollout(i, pieces, student, teachers, reward=float(i % 2), step=i // 6) for i in range(12)))


@pytest.fixture(scope="module")
def four():
    return four_pairs()


@pytest.mark.parametrize("name", CHARTS)
def test_every_chart_takes_a_choice_of_pairs(four, name):
    def teachers_in(**pairs):
        drawn = str(CHARTS[name](four, **pairs).to_dict())
        return [
            teacher for teacher in (SMALL, LARGE) if f"{teacher} \\u002f " in drawn.replace("/", "\\u002f")
        ]

    assert teachers_in(teacher=LARGE) == [LARGE]
    assert teachers_in(teacher=[SMALL, LARGE], context="answer_only") == [SMALL, LARGE]
    with pytest.raises(tw.InputError, match=r"no context 'full'. Its contexts are: answer_only"):
        CHARTS[name](four, context=["answer_only", "full"])


def test_the_chosen_pairs_keep_their_own_values_and_their_control(four):
    lines = tw.profile_chart(four, 1, teacher=[LARGE, SMALL], context="answer_only").data[:2]
    assert [list(line.y) for line in lines] == [[-2], [1]]
    assert list(tw.profile_chart(four.minus("wrong_answer"), 1, teacher=LARGE).data[0].y) == [-1.5]
    assert list(tw.contrast_chart(four, teacher=LARGE, context="answer_only").data[0].x) == [0.25]
    upper, lower = tw.heatmap(four, 1, teacher=[SMALL, LARGE], context="answer_only").data
    assert (upper.z[0][0], lower.z[0][0], upper.zmax, lower.zmax) == (1, -2, 2, 2)
    assert (upper.yaxis, lower.yaxis, lower.showscale) == ("y", "y2", False)


def test_the_profiles_band_is_over_problems_and_stops_where_they_are_too_few():
    means = np.random.default_rng(0).normal(-1, 0.5, 100)

    def one(i):  # four samples of each problem agree, and only two problems have a third token
        n = 3 if i < 8 else 2
        return rollout(i, student=[-4] * n, teachers={("t", "c"): [-4 + means[i // 4]] * n}, problem=i // 4)

    line, band = tw.profile_chart(run(*map(one, range(400))), align="start").data
    assert (list(line.x), list(band.x)) == ([0, 1, 2], [0, 1, 1, 0])
    margin = 1.984 * means.std(ddof=1) / 10
    np.testing.assert_allclose(
        [band.y[0], band.y[-1]], means.mean() + np.array([-margin, margin]), atol=margin / 6
    )


def test_a_chart_is_still_a_plotly_figure_and_saving_checks_its_arguments(four, tmp_path):
    chart = tw.profile_chart(four).update_layout(title_text="Mine")
    assert isinstance(chart, go.Figure)
    for other in (pickle.loads(pickle.dumps(chart)), copy.copy(chart), copy.deepcopy(chart)):
        assert (other.layout.title.text, type(other)) == ("Mine", type(chart))
    before = chart.to_json()
    assert [note.text for note in for_paper(chart, 3.25).layout.annotations] == ["Mine"]
    assert chart.to_json() == before
    with pytest.raises(tw.InputError, match=r"\.png, \.svg or \.pdf"):
        chart.save(tmp_path / "chart.tex")
    with pytest.raises(tw.InputError, match="column, page"):
        chart.save(tmp_path / "chart.pdf", width="narrow")


def test_on_paper_series_differ_by_more_than_their_colour(four):
    lines = for_paper(tw.delta_chart(four), 3.25).data
    assert len({line.line.dash for line in lines}) == len({line.marker.symbol for line in lines}) == 4
    points = for_paper(tw.breakdown_chart(four), 3.25).data
    assert len({point.marker.symbol for point in points}) == 4
    assert [(point.y[0], point.error_y.array) for point in points] == [(d, (0,)) for d in DELTAS.values()]


def test_on_paper_many_lines_still_differ():
    many = run(rollout(teachers={(f"t{i}", "c"): [-1] * 3 for i in range(12)}))
    lines = [trace.line for trace in for_paper(tw.profile_chart(many), 3.25).data if trace.name]
    assert len({line.dash for line in lines[:8]}) == 8
    assert len({(line.color, line.dash) for line in lines}) == 12


def test_a_users_changes_reach_the_paper(four):
    chart = tw.profile_chart(four).update_traces(line_dash="dot")
    chart.update_xaxes(tickvals=[25, 75], ticktext=np.array([0.25, 0.75])).update_layout(title_text="")
    chart.update_layout(yaxis2={"overlaying": "y", "side": "right"})
    assert for_paper(chart, 3.25).data[0].line.dash == "dot"
    plain = tw.heatmap(four).update_traces(colorbar={"title_text": "", "ticktext": None})
    assert not for_paper(plain, 3.25).data[0].colorbar.title.text


def test_a_chart_says_when_it_is_of_a_loss_or_net_of_a_control(four):
    net, pushes = four.minus("wrong_answer"), four.with_loss("verl")
    assert tw.contrast_chart(pushes).layout.title.text.endswith("(loss verl)")
    assert "wrong_answer is already subtracted" in tw.contrast_chart(net).layout.annotations[0].text
    assert tw.weights_chart(net).layout.title.text.endswith("answer_only (minus wrong_answer)")
    assert tw.weights_chart(pushes).layout.title.text.endswith("answer_only")  # weights are of the deltas


def test_a_comparison_says_when_the_chosen_pairs_lack_its_metric(four):
    with pytest.raises(tw.InputError, match="no control_ratio for that teacher and context"):
        tw.compare_chart(tw.compare(four), "control_ratio", context="wrong_answer")


def test_a_bar_that_one_pair_lacks_is_named():
    def one(i):  # the second teacher has scored only two stop tokens
        teachers = {("a", "c"): [-2] * 3, ("b", "c"): [-2, -2, -2 if i < 2 else np.nan]}
        return rollout(i, teachers=teachers, finish="stop")

    chart = tw.breakdown_chart(run(*map(one, range(10))))
    assert [list(bars.x) for bars in chart.data] == [["response", "stop"], ["response"]]
    assert chart.layout.xaxis.title.text == "too few tokens to draw: stop (for some pairs)"


TEXTS = """async figure => {
  const box = document.body.appendChild(document.createElement("div"));
  await Plotly.newPlot(box, figure.data, figure.layout, {staticPlot: true});
  const frame = box.querySelector("svg").getBoundingClientRect();
  const texts = [...box.querySelectorAll("text")].filter(text => text.textContent).map(text => {
    const {left, right, top, bottom} = text.getBoundingClientRect();
    const slanted = /rotate\\(-40/.test(text.getAttribute("transform"));
    return {text: text.textContent, slanted, size: parseFloat(getComputedStyle(text).fontSize),
      left: left - frame.left, right: right - frame.left, top: top - frame.top, bottom: bottom - frame.top};
  });
  box.remove();
  return texts;
}"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "large", [LARGE, "/checkpoints/run42/global_step_1200/actor/huggingface/merged<&>weights"]
)
def test_at_a_columns_width_no_text_is_small_cut_off_or_under_another(large, page):
    four = four_pairs(large, [] if large == LARGE else [" " * 64, "=" * 80])
    page.set_content(plotly.io.to_html(go.Figure(), include_plotlyjs=True))
    faults = []
    for name, chart in CHARTS.items():
        for pairs in ({"teacher": large}, {"teacher": [SMALL, large]}):
            figure = for_paper(chart(four, **pairs), 3.25)
            width, height = figure.layout.width, figure.layout.height
            texts = page.evaluate(f"json => ({TEXTS})(JSON.parse(json))", figure.to_json())
            assert large in "".join(text["text"] for text in texts)
            for i, a in enumerate(texts):
                if min(a["left"], a["top"], width - a["right"], height - a["bottom"]) < -1:
                    faults.append((name, "cut off", a["text"]))
                if a["size"] * 3.25 * 72 / width < 6:
                    faults.append((name, "small", a["text"]))
                for b in texts[:i]:
                    across = min(a["right"], b["right"]) - max(a["left"], b["left"])
                    down = min(a["bottom"], b["bottom"]) - max(a["top"], b["top"])
                    if min(across, down) > 2 and not (a["slanted"] and b["slanted"]):
                        faults.append((name, "overlap", a["text"], b["text"]))
    assert faults == []
