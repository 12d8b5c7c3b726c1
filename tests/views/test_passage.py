"""`tw.passage`, on synthetic runs. tests/live/test_figures.py compiles its LaTeX and reads its PDF."""

import json
import re
from xml.etree import ElementTree

import numpy as np
import pytest

import tokenwin as tw
from tests.builders import MISSING_REASON, PAIR, rollout, run
from tests.views.examples import INF, NAN, with_deltas, with_scores
from tokenwin.text.segments import TOOL

REDS = ["#fddbc7", "#f4a582", "#d6604d", "#b2182b"]
BLUES = ["#d1e5f0", "#92c5de", "#4393c3", "#2166ac"]
HOSTILE = ["</svg>", "<script>alert(1)</script>", "&amp;", "]]>", '"', "$x$", "\\", "%", "答案", "😀"]


@pytest.fixture
def svg(tmp_path):
    """The rows of a saved passage, as lists of texts. Each has the fills of the rectangles behind it."""

    def rows_of(passage, **options):
        passage.save(tmp_path / "passage.svg", **options)
        rows, behind = {}, []
        for element in ElementTree.parse(tmp_path / "passage.svg").getroot()[2:]:
            if element.tag.endswith("rect"):
                behind.append(element.get("fill"))
            else:
                text = {"text": element.text, "x": float(element.get("x")), "behind": behind}
                rows.setdefault(element.get("y"), []).append(text | {"style": element.get("font-style")})
                behind = []
        return list(rows.values())

    return rows_of


def texts(row):
    return [cell["text"] for cell in row]


def fills(row):
    return [cell["behind"][0] if cell["behind"] else None for cell in row]


def words(rows):
    return [" ".join(" ".join(texts(row)).split()) for row in rows]


def test_each_size_of_delta_has_its_colour_and_only_lowered_tokens_are_underlined(svg):
    sizes = [0.06, 0.23, 0.9, 2]
    deltas = [*sizes, *np.negative(sizes), 0.04, 0.22, 0.88, 1.99, -INF]
    rows = svg(tw.passage(run(with_deltas(0, deltas, list("abcdefghijklm")))))
    assert fills(rows[0][1:]) == [*REDS, *BLUES, None, *REDS[:3], BLUES[3]]
    assert [cell["text"] for cell in rows[0] if len(cell["behind"]) == 2] == list("efghm")
    assert words(rows[1:]) == [
        "Teacher: teacher / context",
        "Teacher lowers by over 0.05 0.22 0.89 2 nats",
        "Teacher raises by over 0.05 0.22 0.89 2 nats",
        "text with no colour is a tie",
    ]
    assert (fills(rows[2][1:5]), fills(rows[3][1:5])) == (BLUES, REDS)


def test_a_large_tie_leaves_the_faintest_colours_out_of_the_legend(svg):
    rows = svg(tw.passage(run(with_deltas(0, [0.4, 0.6], ["a", "b"])), tie=0.5))
    assert fills(rows[0][1:]) == [None, REDS[1]]
    assert (words(rows)[3], fills(rows[3][1:4])) == ("Teacher raises by over 0.5 0.89 2 nats", REDS[1:])


def test_pairs_stand_token_under_token_in_the_order_asked_for(svg):
    both = run(with_deltas(0, [2.5, 0, 0], ["一", "二三", " x"], other=[0, 0, -2.5]))
    first, second, *legend = svg(tw.passage(both, teacher=["big", "teacher"]))
    assert (texts(first), texts(second)) == (["0", "A", "一", "二三", " x"], ["B", "一", "二三", " x"])
    assert [cell["x"] for cell in first[1:]] == [cell["x"] for cell in second]
    assert (fills(first[2:]), fills(second[1:])) == ([None, None, BLUES[3]], [REDS[3], None, None])
    assert words(legend[:2]) == ["A: big / full", "B: teacher / context"]
    assert words(svg(tw.passage(both, context="full")))[1] == "Teacher: big / full"


def test_a_range_is_a_slice_of_the_rollout_within_the_runs_window(svg):
    two = run(rollout(0), rollout(4, list("abcdef")))
    assert texts(svg(tw.passage(two, 4, 1, 3))[0]) == ["1", "b", "c"]
    assert texts(svg(tw.passage(two, 4, -2))[0]) == ["4", "e", "f"]
    assert texts(svg(tw.passage(two.last(3), 4, end=5))[0]) == ["3", "d", "e"]
    assert texts(svg(tw.passage(two.where("rollout > 0").first(2)))[0]) == ["0", "a", "b"]


def test_it_shows_what_is_left_beyond_a_control_and_the_push_of_a_loss(svg):
    teachers = {PAIR: [-4, -1], ("teacher", "wrong"): [-7, -0.5]}
    hinted = run(
        rollout(0, ["up", "down"], [-1, -2], teachers)
    )  # against the student, the signs are the others
    rows = svg(tw.passage(hinted.minus("wrong")))
    assert fills(rows[0][1:]) == [REDS[3], BLUES[1]]
    assert words(rows)[2].startswith("Below wrong by over")
    # Under k2 the push is the delta times 1 - p: here -3 times 0.63, and 1 times 0.86.
    rows = svg(tw.passage(hinted.with_loss(tw.Loss("k2")), context="context"))
    assert fills(rows[0][1:]) == [BLUES[2], REDS[1]]
    assert words(rows)[2] == "Training lowers by over 0.05 0.22 0.89 2"


def test_a_split_character_is_whole_even_where_the_range_cuts_it(svg):
    emoji = run(with_deltas(0, [0, 1, 1, 1, -0.5], ["a", *(bytes([byte]) for byte in "😀".encode())]))
    for passage in (tw.passage(emoji), tw.passage(emoji, end=2), tw.passage(emoji.last(1))):
        last = svg(passage)[0][-1]
        assert (last["text"], last["behind"]) == ("😀", [REDS[3]])
    assert str(tw.passage(emoji.last(1))).startswith("Rollout 0, tokens 1 to 4 of 5")


def test_a_span_across_tokenizers_is_one_box_under_its_own_teacher_only(svg):
    record = with_deltas(0, [NAN, -0.5, 0], ["ab", "cd", "e"], other=[1, -1, 0])
    record = with_scores(record, {}, {"span_ends": [2, 3], "own_span_ends": [1, 2], "own_ids": [5, 6]}, {})
    spanned, plain, *_ = svg(tw.passage(run(record)))
    assert (texts(spanned[2:]), texts(plain[1:])) == (["abcd", "e"], ["ab", "cd", "e"])
    assert fills(spanned[2:]) == [REDS[3], None]  # -3.5 against the student's -6


@pytest.mark.parametrize(("start", "end"), [(1, 2), (2, 3)])
def test_a_span_is_whole_even_where_the_range_cuts_it_unless_it_has_no_value(svg, start, end):
    def cut(delta):
        record = with_deltas(0, [0, NAN, delta, 0], ["x", "ab", "cd", "y"])
        spans = {"span_ends": [1, 3, 4], "own_span_ends": [1, 2, 3], "own_ids": [4, 5, 6]}
        return texts(svg(tw.passage(run(with_scores(record, {}, spans)), 0, start, end))[0])

    assert cut(-0.5) == ["1", "abcd"]
    assert cut(NAN) == [str(start), ["ab", "cd"][start - 1]]


def test_the_legend_does_not_explain_away_the_empty_set(svg):
    rows = svg(tw.passage(run(rollout(0, ["A =", " ∅", "⇥", "↵"]))))
    assert words(rows)[-1].startswith("Teacher raises by over")


def test_a_pair_that_is_coloured_is_not_said_to_have_no_values(svg):
    record = rollout(0, ["up"], teachers={PAIR: [-1], ("teacher", "wrong"): [-4]})
    record = with_scores(record, {"logprob": None, "reason": MISSING_REASON}, {}, {})
    rows = svg(tw.passage(run(record).minus("wrong")))  # which needs no score of the student's
    assert (fills(rows[0][1:]), words(rows)[1]) == ([REDS[3]], "Teacher: teacher / context")


def test_unscored_tokens_tools_and_newlines_are_marked_and_explained(svg):
    pieces = ["gap", "\n\n", "tool", "\tx\ny", ""]
    rows = svg(tw.passage(run(with_deltas(0, [NAN, 2.5, 2.5, 0, 0], pieces, segment=[0, 0, TOOL, 0, 0]))))
    assert list(map(texts, rows[:3])) == [["0", "gap", "↵↵"], ["2", "tool", "⇥x↵"], ["3", "y", "∅"]]
    assert fills(rows[0][1:]) == ["none", REDS[3]]
    assert (rows[1][1]["style"], rows[1][1]["behind"]) == ("italic", [])
    legend = " ".join(words(rows[3:]))
    assert all(
        part in legend for part in ("has no score", "not written by the model", "newline", "tab", "no text")
    )


@pytest.mark.parametrize(
    ("fields", "reason"), [({"teachers": {PAIR: None}}, MISSING_REASON), ({"misaligned": True}, "misaligned")]
)
def test_a_pair_without_values_says_why(svg, fields, reason):
    rows = svg(tw.passage(run(rollout(**fields))))
    assert fills(rows[0][1:]) == ["none"] * 3
    assert f"(no values: {reason})" in " ".join(words(rows))


@pytest.mark.parametrize(("width", "points"), [("column", 234), ("page", 486), (2, 144)])
def test_lines_break_between_words_within_the_width_and_lose_nothing(svg, tmp_path, width, points):
    pieces = [" un", "break", "able"] * 40 + ["=" * 300]
    rows = svg(tw.passage(run(rollout(0, pieces))), width=width)
    rows = [row[1:] for row in rows if row[0]["text"].isdigit()]
    assert "".join(text for row in rows for text in texts(row)) == "".join(pieces)
    assert {row[0]["text"][0] for row in rows} == {" ", "="}
    assert points - 5 < max(row[-1]["x"] + 4.2 * len(row[-1]["text"]) for row in rows) <= points
    assert f'width="{points}.00pt"' in (tmp_path / "passage.svg").read_text(encoding="utf-8")


@pytest.mark.slow
def test_a_name_in_capitals_stays_within_the_figure(page, tmp_path):
    name = "QWQ-MOE-235B-A22B-DPO-MMLU-GSM8K-MATH500-AWQ-W4A16"
    tw.passage(run(rollout(teachers={(name, "full"): [-3] * 3}))).save(tmp_path / "passage.svg")
    page.set_content((tmp_path / "passage.svg").read_text(encoding="utf-8"))
    edges = "nodes => nodes.map(node => node.getBoundingClientRect().right)"
    assert max(page.locator("text").evaluate_all(edges)) <= page.locator("svg").evaluate_all(edges)[0]


def hostile():
    messages = json.dumps([{"role": "user", "content": "</title><img src=x>"}])
    pieces = [*HOSTILE, "\x00\x1b\r", "\u202e\ufffe\u200b"]
    teachers = {("<i>t</i>", "\\input{x}"): [-3] * len(pieces)}
    return tw.passage(run(rollout(0, pieces, teachers=teachers, messages=messages)))


def test_svg_keeps_text_as_text(svg):
    rows = svg(hostile(), width=12)
    assert texts(rows[0][1:]) == [*HOSTILE, r"\x00\x1b\x0d", r"\u202e\ufffe\u200b"]
    assert words(rows)[1] == "Teacher: <i>t</i> / \\input{x}"


def test_html_keeps_text_as_text_and_gives_each_value_on_hover(page, tmp_path):
    hostile().save(tmp_path / "passage.html")
    page.goto((tmp_path / "passage.html").as_uri())
    assert page.locator("span[title]").all_text_contents()[: len(HOSTILE)] == HOSTILE
    assert page.locator("span[title]").nth(2).get_attribute("title") == "position 2: delta -2"
    assert page.locator("script, img, i, svg").count() == 0
    assert "Question: </title><img src=x>" in page.locator("body").text_content()


def test_latex_holds_none_of_the_texts_commands(tmp_path):
    hostile().save(tmp_path / "passage.tex")
    cells = re.findall(r"(?m)^  \\tw[A-Z].*", (tmp_path / "passage.tex").read_text(encoding="utf-8"))
    assert r"  \twLowered4{3}{\$x\$}%" in cells
    assert r"\textbackslash{}input\{x\}" in "".join(cells)
    assert "\\input" not in "".join(cells)


@pytest.mark.slow
def test_a_long_rollout_is_cut_in_a_notebook_whole_in_html_and_refused_as_a_figure(tmp_path):
    passage = tw.passage(run(rollout(0, [" word"] * 32767 + [" last"])))
    shown = passage._repr_html_()
    assert (shown.count("> word<"), "only as far as token 8,191" in shown) == (8192, True)
    passage.save(tmp_path / "passage.html")
    saved = (tmp_path / "passage.html").read_text(encoding="utf-8")
    assert (saved.count("> word<"), saved.count("> last<")) == (32767, 1)
    with pytest.raises(tw.InputError, match=r"inches tall.*Choose a start and an end: about \d{3} tokens"):
        passage.save(tmp_path / "passage.svg")
    assert [path.name for path in tmp_path.iterdir()] == ["passage.html"]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda r: tw.passage(r, 9), "no rollout 9"),
        (lambda r: tw.passage(r, 0, 5), "no tokens from 5 to the end. It has 3 tokens"),
        (lambda r: tw.passage(r.first(1), 0, 1), "this view keeps 0 to 0"),
        (lambda r: tw.passage(r, 0, 0.5), "whole number"),
        (
            lambda r: tw.passage(r, teacher=["teacher", "x"]),
            "no teacher 'x'. Its teachers are: teacher",
        ),
        (lambda r: tw.passage(r, context=[]), "a name or a list of names"),
        (lambda r: tw.passage(r, tie=-1), "tie"),
        (lambda r: tw.passage(r.where("rollout > 0")), "no rollouts"),
        (lambda r: tw.passage("run.parquet"), "tw.load"),
        (lambda r: tw.passage(run(rollout(pieces=[]))), "no tokens"),
        (lambda r: tw.passage(run(rollout(teachers={}))), "No teacher"),
        (lambda r: tw.passage(run(rollout(ids=None, byte_len=None))), "tokenizer="),
        (lambda r: tw.passage(r).save("x.docx"), r"\.svg, \.pdf, \.png, \.html or \.tex"),
        (lambda r: tw.passage(r).save("x.svg", width=300), "number of inches from 2 to 20"),
    ],
)
def test_bad_input_is_named(make, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(tw.InputError, match=message):
        make(run(rollout()))
    assert list(tmp_path.iterdir()) == []
