"""Deltas by turn and around tools, on synthetic trajectories whose groups are known by construction."""

import json

import numpy as np
import pytest

import tokenwin as tw
from tests.builders import PAIR, rollout, run
from tests.fakes.models import write_family
from tests.fakes.trajectories import DESCRIBED_TOOLS, call
from tokenwin.analysis import turns
from tokenwin.analysis.metrics import OF_TURNS
from tokenwin.analysis.report import report_on
from tokenwin.errors import InputError
from tokenwin.run.records import Detail, Turn
from tokenwin.text.segments import RESPONSE, TOOL
from tokenwin.text.tool_use import looks_like_error
from tokenwin.views.report import glossary
from tokenwin.views.report.terminal import print_report

pytestmark = pytest.mark.filterwarnings("ignore::tokenwin.errors.TokenwinWarning")
PROSE, CALL = 40, 8  # tokens in each turn


def episode(i, failures=(True, False), *, level=0.0, call=0.0, later=0.0, error=0.0, noise=0.3, **fields):
    """A turn of prose and a call for each of `failures`, then one of prose."""
    pieces, deltas, segment, said = [], [], [], []
    for turn, failed in enumerate([*failures, None]):
        own = np.full(PROSE + CALL * (failed is not None), level + later * (turn > 0))
        own[PROSE:] += call
        own[:32] += error * (turn > 0 and failures[turn - 1])
        pieces += [f" w{turn}_{n}" for n in range(len(own))]
        deltas += own.tolist()
        segment += [RESPONSE] * len(own)
        if failed is not None:
            said.append(Turn(call_start=len(pieces) - CALL, call_end=len(pieces), failed=failed))
            pieces, deltas, segment = [*pieces, " out"], [*deltas, -9], [*segment, TOOL]
    deltas = np.array(deltas) + np.random.default_rng(i).normal(0, noise, len(deltas))
    fields = {"segment": segment, "turns": [*said, Turn()]} | fields
    return rollout(i, pieces, [-20.0] * len(pieces), {PAIR: deltas - 20}, **fields)


def planted(n=20, **sizes):
    return run(*(episode(i, **sizes) for i in range(n)))


def metrics_of(made):
    return tw.metrics(made).set_index("metric")


def test_means_by_turn_and_by_use_of_tools():
    made = planted(6, call=-1, later=-0.5, error=-2, noise=0)
    by_turn, by_tool = (tw.breakdown(made, by).set_index("group") for by in ("turn", "tool"))
    assert by_turn.n_tokens.to_dict() == {"1st": 6 * 48, "2nd": 6 * 48, "3rd": 6 * 40}
    assert by_turn.mean_delta.tolist() == pytest.approx([-8 / 48, -0.5 - (8 + 64) / 48, -0.5])
    prose = (-0.5 * 80 - 64) / 120
    expected = {"tool call": -1.25, "prose": prose, "after error": -2.5, "after success": -0.5}
    assert by_tool.mean_delta.to_dict() == pytest.approx(expected)
    assert metrics_of(made).value[list(OF_TURNS)].to_dict() == pytest.approx(
        {
            "first_turn_delta": -8 / 48,
            "later_turns_delta": -0.5 - 72 / 88,
            "later_turns_excess": -0.5 - 72 / 88 + 8 / 47,
            "call_delta": -1.25,
            "prose_delta": prose,
            "call_excess": -1.25 - prose,
            "call_signal": 20 / (20 + 104),
            "after_error_delta": -2.5,
            "after_success_delta": -0.5,
            "after_error_excess": -2,
        }
    )


def test_late_turns_are_pooled():
    table = tw.breakdown(planted(1, failures=[False] * 17), "turn").set_index("group")
    assert table.n_tokens.tolist() == [48, 48, 48, 48, 4 * 48, 8 * 48, 48 + 40]


CASES = [
    ("calls_lowered", {"call": -0.6}, "tool call"),
    ("later_turns_lowered", {"later": -0.6}, "later turns"),
    ("recovery_lowered", {"error": -0.4}, "after error"),
]
NAMES = {name for name, *_ in CASES}


@pytest.mark.parametrize(("name", "sizes", "group"), CASES)
def test_a_planted_effect_gives_its_own_finding_and_no_other(name, sizes, group):
    made = planted(**sizes)
    found = tw.findings(made).set_index("finding")
    assert NAMES & set(found.index) == {name}
    assert found.low[name] < next(iter(sizes.values())) + 0.05 and found.high[name] < -0.2
    for example in found.examples[name]:
        assert turns.marks(made.contents.index[example["rollout"]])[group][example["position"]]


@pytest.mark.parametrize(
    "make",
    [
        lambda i: episode(i, level=-1, noise=2),
        # The rollouts that fail and go on are disliked from their first token.
        lambda i: episode(i, [True] * 5 + [False], level=-1) if i % 2 else episode(i, [False] * (i % 4 // 2)),
        lambda i: episode(i, level=1, call=-0.5, later=-0.3, error=-0.3),  # raised less, but not lowered
    ],
)
def test_no_finding_where_it_would_be_false(make):
    assert not NAMES & set(tw.findings(run(*map(make, range(24)))).finding)


def test_a_report_shows_them_only_for_several_turns(capsys, request):
    single = run(*map(rollout, range(6)))
    assert not set(OF_TURNS) & {*tw.metrics(single).metric, *tw.compare({"a": single, "b": single}).metric}
    assert not {"turn", "tool"} & set(report_on(single, 0.01).as_json()["breakdowns"])
    with pytest.raises(InputError, match="second turn"):
        tw.breakdown(single, "turn")
    print_report(report_on(planted(6, error=-2, noise=0), 0.01), "run")
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "after error -2.000 [-2.000, -2.000]" in lines and "3rd turn +0.000 [+0.000, +0.000]" in lines
    docs = (request.config.rootpath / "docs/metrics.md").read_text()
    assert all(f"`{name}`" in docs and glossary.meaning(name) for name in OF_TURNS)


def test_under_a_loss_they_are_of_the_push():
    assert metrics_of(planted(6, call=-1).with_loss("verl")).high["call_push"] < 0


def test_without_texts_there_are_turns_but_no_calls():
    values = metrics_of(planted(6, later=-1, noise=0, turns=[], byte_len=None)).value
    assert values.later_turns_excess == pytest.approx(-1)
    assert values[["call_delta", "prose_delta", "call_signal", "after_success_delta"]].isna().all()


def marked(tmp_path, row, template):
    """The text of each group, in a trajectory that is imported with a real template."""
    (tmp_path / "log.jsonl").write_text(json.dumps(row))
    loaded = tw.load(tmp_path / "log.jsonl", tokenizer=write_family(tmp_path, template))
    record = loaded.contents.index[0].read(Detail.LOGPROBS)
    data = np.frombuffer(record.data, np.uint8)
    found = turns.marks(record).items()
    return {
        name: data[np.repeat(mask, record.byte_len)].tobytes().decode(errors="replace")
        for name, mask in found
    }


@pytest.mark.parametrize(
    "template", ["qwen3", "qwen3_5_think", "llama3_1", "gptoss", "gemma4", "deepseekv3", "mistral_medium_3_5"]
)
def test_an_imported_chat_in_each_syntax(tmp_path, monkeypatch, template):
    monkeypatch.setattr(turns, "JUST_AFTER", 1000)

    def step(number, result, **more):
        named = f"a{number:08}"
        calls = [call(number, 7) | {"id": named}]
        said = {"role": "assistant", "content": "", "tool_calls": calls}
        return [said, {"role": "tool", "name": "mul", "tool_call_id": named, "content": result, **more}]

    messages = [
        {"role": "user", "content": "6*7?"},
        *step(111, "ValueError: too large"),
        *step(222, "no", is_error=True),
        *step(333, "Error: is the word of the day", is_error=False),
        {"role": "assistant", "content": "Like ```python\n444\n```"},
        {"role": "user", "content": "Why?"},
        {"role": "assistant", "content": "555"},
    ]
    texts = marked(tmp_path, {"messages": messages, "tools": DESCRIBED_TOOLS}, template)
    numbers = {name: [n for n in range(1, 6) if str(n) * 3 in texts[name]] for name in turns.TOOL_USE}
    assert numbers == {"tool call": [1, 2, 3], "prose": [4, 5], "after error": [2, 3], "after success": [4]}


def test_imported_text_with_code_fences(tmp_path):
    response = (
        "A ```sh\nls\n``` B ```python\n1/0\n```\n```output\nZeroDivisionError: division by zero\n```\n"
        "Oops ```python\n2\n```\n```output\n2\n```\nSo ```python\nshown\n```"
    )
    texts = marked(tmp_path, {"prompt": "6*7?", "response": response}, "qwen3")
    assert texts["tool call"] == "```python\n1/0\n``````python\n2\n```"
    assert (texts["after error"], texts["after success"]) == (
        "Oops ```python\n2\n```",
        "So ```python\nshown\n```",
    )


def test_what_reads_as_an_error():
    errors = [
        "<interpreter>\n3\nTraceback (most recent call last):\n  File x\nMemoryError\n</interpreter>",
        '<|im_start|>user\n<tool_response>\n{"error": "no such city"}\n</tool_response><|im_end|>',
        '<|start_header_id|>ipython<|end_header_id|>\n\n"Error: no such tool"<|eot_id|>',
        "Error executing tool mul",
    ]
    others = [
        '{"error": null, "value": 3}',
        "Error: 1e-09\n",
        "Doc 1: a\nValueError: is raised\nDoc 2",
        "Error bars",
    ]
    assert all(map(looks_like_error, errors)) and not any(map(looks_like_error, others))
