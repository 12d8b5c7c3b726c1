"""The charts and the report's page, on synthetic runs."""

import numpy as np
import pytest
from playwright.sync_api import expect

import tokenwin as tw
from tests.analysis.toys import HARMFUL, HELPFUL, STUDENT, Toy
from tests.builders import PAIR, rollout, run
from tests.views.driver import Driver
from tokenwin.analysis.compare import comparison
from tokenwin.analysis.ranking import Effect
from tokenwin.analysis.report import report_on
from tokenwin.views.explorer import page as page_module
from tokenwin.views.report import glossary
from tokenwin.views.report.page import write_comparison, write_report

CHARTS = (
    tw.profile_chart,
    tw.delta_chart,
    tw.outcome_chart,
    tw.contrast_chart,
    tw.breakdown_chart,
    tw.pushed_chart,
    tw.weights_chart,
)


@pytest.fixture
def graded():
    """Deltas of 1.5, 0 and -3 in a right rollout, and of 0.3, 0 and -3 in a wrong one."""

    def one(i):
        teachers = {PAIR: [-4 + (1.5 if i % 2 else 0.3), -4, -7], (PAIR[0], "wrong_answer"): [-4, -4, -5.95]}
        return rollout(i, [" up", " flat", " down"], [-4] * 3, teachers, reward=float(i % 2))

    return run(*map(one, range(10)))


def test_each_chart_draws_its_table(graded):
    np.testing.assert_allclose(tw.profile_chart(graded, align="start").data[0].y, [0.9, 0, -3], atol=1e-6)
    shares = tw.delta_chart(graded).data[0].y
    np.testing.assert_allclose(shares[~np.isnan(shares)], [1 / 3, 1 / 3, 1 / 6, 1 / 6])
    right, wrong = tw.outcome_chart(graded).data
    np.testing.assert_allclose([right.x[0], wrong.x[0]], [-0.5, -0.9], atol=1e-6)
    np.testing.assert_allclose(tw.contrast_chart(graded).data[0].x, [1.95 / 3.9], atol=1e-6)
    np.testing.assert_allclose(tw.breakdown_chart(graded).data[0].y, [-0.7], atol=1e-6)
    pushed = tw.pushed_chart(graded)
    assert pushed.layout.yaxis.ticktext == ("·down", "·up")
    np.testing.assert_allclose(pushed.data[0].x, [-30, 9], atol=1e-5)
    weights = tw.weights_chart(graded, 1).data[0].y
    assert (weights[0], weights[-1]) == pytest.approx((1 / 3, 1 / 3))


def test_charts_follow_where_first_and_last(graded):
    narrowed = graded.where("reward == 1").first(1)
    assert list(tw.profile_chart(narrowed).data[0].y) == [1.5]
    assert list(tw.pushed_chart(narrowed).data[0].x) == [7.5]
    assert [box.name for box in tw.outcome_chart(narrowed).data] == ["right"]
    assert list(tw.profile_chart(graded.last(2)).data[0].x) == [-2, -1]
    assert list(tw.breakdown_chart(graded.last(1)).data[0].y) == [-3]


@pytest.mark.slow
def test_all_share_one_look_and_survive_an_empty_selection(graded):
    figures = [chart(graded) for chart in (*CHARTS, tw.heatmap)]
    assert (
        len(
            {
                (f.layout.font.family, f.layout.template.to_plotly_json()["layout"]["plot_bgcolor"])
                for f in figures
            }
        )
        == 1
    )
    assert all(chart(graded.where("reward > 5")).layout.title.text for chart in CHARTS)


def test_compare_chart_runs_along_the_steps(graded):
    table = tw.compare({"step_20": graded, "step_3": graded.last(1)})
    line = tw.compare_chart(table, "mean_delta").data[0]
    assert list(line.x) == [3, 20]
    np.testing.assert_allclose(line.y, [-3, -0.7], atol=1e-6)
    with pytest.raises(tw.InputError, match="accuracy"):
        tw.compare_chart(table, "acuracy")


@pytest.mark.slow
def test_a_run_shows_its_counts_and_provenance_in_a_notebook(page):
    page.set_content(
        run(rollout(0, reward=1.0, provenance='{"student": {"name": "<b>m</b>"}}'), rollout(1))._repr_html_()
    )
    assert page.locator("td").all_text_contents() == [
        "2 of 2 problems",
        "6",
        "1 of 1 graded",
        "<b>m</b>",
        "teacher / context",
    ]
    assert '"name": "<b>m</b>"' in page.locator("pre").text_content()


def stopping_run():
    """The second teacher objects to every EOS, most of all in rollout 7."""
    pieces = ["</script>", "<b>", "$x$", "%{y}"] * 5 + ["<|end|>"]

    def one(i):
        teachers = {PAIR: [-1.0] * 21, ("<i>t</i>", "full"): [-0.8] * 20 + [-4.5 if i == 7 else -3 - i / 100]}
        return rollout(i, pieces, teachers=teachers, finish="stop", reward=float(i % 2))

    return run(*map(one, range(12)))


@pytest.mark.slow
def test_the_page_is_offline_and_literal_and_an_example_opens_at_its_token(page, tmp_path):
    requests, path = [], tmp_path / "report.html"
    page.on("request", lambda request: requests.append(request.url))
    write_report(report_on(stopping_run(), 0.05), "<b>run", path)
    explorer = Driver(page, path)
    expect(page.locator(".chart:not(.js-plotly-plot)")).to_have_count(0)
    assert {"</script>", "<b>", "$x$", "%{y}"} <= set(page.locator(".chart .ytick text").all_text_contents())
    assert page.locator(".report h1").text_content() == "<b>run"
    assert page.locator(".report i").count() == 0

    page.locator(".finding", has_text="discourages stopping").locator("a").first.click()
    expect(page.locator(".tw-selected")).to_be_in_viewport()
    assert explorer.text(".tw-selected") == "<|end|>"
    assert "Rollout 7" in explorer.text(".tw-title")
    assert "3.500 lowers" in explorer.text(".tw-card")
    assert [url for url in requests if not url.startswith(("data:", "blob:"))] == [path.as_uri()]


@pytest.mark.slow
def test_a_run_too_large_for_the_page_keeps_the_cited_rollouts_and_says_so(page, tmp_path, monkeypatch):
    monkeypatch.setattr(page_module, "SLOW_BYTES", 2000)
    write_report(report_on(stopping_run(), 0.05), "run", tmp_path / "report.html")
    Driver(page, tmp_path / "report.html")
    rows = page.evaluate("tokenwin.page.running.app.manifest.rollouts.rollout")
    assert 7 in rows
    assert len(rows) < 12
    expect(page.locator(".tw-note").first).to_contain_text("--serve")


@pytest.mark.slow
def test_the_comparison_page_holds_its_tables_and_charts(page, tmp_path, graded):
    write_comparison(
        *comparison({"<b>a": graded, "b": graded.where("rollout < 8")}, 0.05, False), tmp_path / "page.html"
    )
    page.goto((tmp_path / "page.html").as_uri())
    expect(page.locator(".gtitle").first).to_have_text("Accuracy")
    expect(page.locator("td").first).to_have_text("<b>a")
    expect(page.locator("p.caution")).to_contain_text("share only 8 problems")
    page.get_by_text("Is it the hint").click()
    expect(page.locator("th", has_text="control ratio against wrong_answer")).to_be_visible()


def test_runs_of_one_step_are_drawn_apart(graded):
    table = tw.compare({"step_5_thinking": graded, "step_5_plain": graded})
    assert list(tw.compare_chart(table).data[0].x) == ["step_5_thinking", "step_5_plain"]
    assert tw.compare_chart(table).layout.xaxis.categoryarray == ("step_5_thinking", "step_5_plain")


@pytest.mark.parametrize("tie", [0, 0.05, 1.5, 3])
def test_the_middle_of_the_delta_chart_is_the_ties(graded, tie):
    shares = tw.delta_chart(graded, tie=tie).data[0].y
    assert shares[len(shares) // 2] == pytest.approx(tw.summary(graded, tie=tie)["tie_share"][0])


@pytest.mark.slow
def test_charts_draw_the_push_under_a_loss(graded):
    """Under k2 the push is the delta times 1 - p, and p is exp(-4) here."""
    viewed, factor = graded.with_loss(tw.Loss("k2")), 1 - np.exp(-4)
    np.testing.assert_allclose(tw.profile_chart(viewed).data[0].y[-1], -3 * factor, atol=1e-5)
    np.testing.assert_allclose(tw.pushed_chart(viewed).data[0].x, [-30 * factor, 9 * factor], atol=1e-4)
    np.testing.assert_allclose(tw.breakdown_chart(viewed).data[0].y, [-0.7 * factor], atol=1e-5)
    for chart in (tw.profile_chart, tw.delta_chart, tw.outcome_chart, tw.breakdown_chart, tw.pushed_chart):
        layout = chart(viewed).layout
        words = f"{layout.title.text} {layout.xaxis.title.text} {layout.yaxis.title.text}"
        assert "push" in words
        assert "delta" not in words


def test_a_group_of_a_few_tokens_is_named_and_not_drawn():
    figure = tw.breakdown_chart(run(*(rollout(i, finish="length" if i else "stop") for i in range(10))))
    assert list(figure.data[0].x) == ["response"]
    assert figure.layout.xaxis.title.text == "too few tokens to draw: stop"


def eight_pairs():
    contexts = {"answer_only": HELPFUL, "full": HELPFUL, "wrong_answer": HARMFUL, "same_as_student": STUDENT}
    return Toy({(name, context): model for name in "ab" for context, model in contexts.items()}).run(
        problems=16
    )


@pytest.mark.slow
def test_the_answer_and_eight_pairs_fit_one_screen_and_every_term_is_explained(page, tmp_path):
    write_report(report_on(eight_pairs().with_loss("trl-gkd"), 0.05), "run", tmp_path / "report.html")
    page.set_viewport_size({"width": 1366, "height": 768})
    Driver(page, tmp_path / "report.html")
    expect(page.locator(".report table").first.locator("tr")).to_have_count(9)
    expect(page.locator(".report table").first).to_be_in_viewport(ratio=1)
    assert page.locator(".answer abbr", has_text="10% step").first.get_attribute("title")
    first_table = page.locator(".report table").first
    unexplained = first_table.locator("th:not(:has(abbr))").all_text_contents()
    unexplained += page.locator(".report h2 ~ * td:first-child:not(:has(abbr))").all_text_contents()
    assert unexplained == []
    titles = page.locator(".gtitle").all_text_contents()
    assert len(set(titles)) == len(titles) > 8
    assert not any("same_as_student" in title for title in titles)  # all its tokens are ties


def test_every_metric_and_verdict_has_a_meaning(graded):
    names = {*tw.metrics(graded).metric, *tw.metrics(graded.with_loss("verl")).metric, "pass@4"}
    names |= {effect.value for effect in Effect} - {"-"}
    assert [name for name in names if not glossary.meaning(name)] == []
