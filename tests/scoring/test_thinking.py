"""Thinking on Qwen3's real chat template, and what preflight says and measures before a run."""

import itertools
import warnings

import pytest

import tokenwin as tw
from tests.fakes.models import real_template, write_tokenizer
from tests.fakes.sglang import is_scoring
from tests.fakes.tiny import EOS, chat, encode
from tests.scoring.ungraded import ungraded  # noqa: F401

pytestmark = [
    pytest.mark.filterwarnings("ignore::tokenwin.TokenwinWarning"),
    pytest.mark.usefixtures("ungraded"),
]

ASKED = chat("Why?\n\nPut your final answer in \\boxed{}.")
NO_THINKING = "<think>\n\n</think>\n\n"
PROBLEM = {"question": "Why?", "answer": 7, "solution": "<think>\nAdd.</think> 7"}


@pytest.fixture
def qwen(serve, tmp_path):
    """A server with the tiny vocabulary and one of the real templates that trl ships."""

    def start(name="qwen3"):
        return serve(write_tokenizer(tmp_path / name, template=real_template(name))).url

    return start


@pytest.fixture
def warned(score):
    """The run, and its warnings as one text."""

    def run(**options):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            return score(**options), "\n".join(str(warning.message) for warning in caught)

    return run


@pytest.mark.parametrize(
    ("own", "teachers"), list(itertools.product(["on", "off"], ["on", "off", "auto", None]))
)
def test_thinking_is_set_apart(warned, qwen, tiny_tokenizer, own, teachers):
    run, said = warned(student=qwen(), student_thinking=own, teacher_thinking=teachers)
    is_off = [own == "off", (teachers or own) == "off"]
    expected = [encode(tiny_tokenizer, chat("Why?") + NO_THINKING * off) for off in is_off]
    assert [run.prompt_ids(0), run.prompt_ids(0, "self")] == expected
    assert ("expects <think> first" in said) == (is_off[0] != is_off[1])


@pytest.mark.parametrize("template", ["qwen3", "qwen3_5_think"])
@pytest.mark.parametrize("thinking", ["on", "off"])
def test_hidden_thinking_is_one_finished_block(score, qwen, tiny_tokenizer, template, thinking):
    def apart(problem):
        return [*problem.messages, {"role": "assistant", "content": "", "reasoning_content": "Hm."}]

    contexts = ["hidden_think", "hidden_think_full", apart]
    run = score(student=qwen(template), teacher_thinking=thinking, contexts=contexts, dataset=[PROBLEM])
    for context, asked, thought in (
        ("hidden_think", ASKED, "I have worked this out, and the final answer is 7."),
        ("hidden_think_full", ASKED, "Add. 7"),
        ("apart", chat("Why?"), "Hm."),
    ):
        expected = f"{asked}<think>\n{thought}\n</think>\n\n"
        assert run.prompt_ids(0, "self", context) == encode(tiny_tokenizer, expected)


@pytest.mark.parametrize(
    "hint",
    [
        {"role": "assistant", "content": "<think>It is 7.</think>Go on."},
        {"role": "assistant", "content": "Go on.", "reasoning_content": "It is 7."},
        {"role": "developer", "content": "It is 7."},
    ],
)
def test_a_hint_that_the_template_drops_stops_the_run(score, qwen, hint):
    with pytest.raises(tw.InputError, match=f"drops or rewrites the {hint['role']} message of mine"):
        score(student=qwen(), contexts={"mine": lambda p: [*p.messages, hint, *p.messages]})


def test_a_student_that_never_thinks_under_a_teacher_that_does(warned, qwen):
    options = {"student": qwen("qwen2_5"), "teachers": [qwen()], "dry_run": True}
    options |= {"contexts": ["answer_only"], "dataset": ["No answer?", PROBLEM]}
    assert "teacher qwen3 / answer_only expects <think> first" in warned(**options)[1]
    assert "first token" not in warned(**options, teacher_thinking="off")[1]


def test_a_surprising_first_token_is_measured_named_and_can_be_left_out(warned, serve, tiny_tokenizer):
    def surprised(request, reply):
        """30 nats below the student on the first token, and equal to it after."""
        ids, entries = request["input_ids"], reply["meta_info"]["input_token_logprobs"]
        entries[len(encode(tiny_tokenizer, chat("Why?"))) - len(ids)][0] -= 30

    student, teacher = serve(script=encode(tiny_tokenizer, "1" * 99 + EOS)), serve(tamper=surprised)
    run, said = warned(student=student.url, teachers=[teacher.url], dataset=["Why?"])
    assert "does not expect the student's first token" in said
    assert "its delta is -30" in said
    assert "thinking modes may differ" in said
    assert tw.summary(run).mean_delta[0] == pytest.approx(-0.3)
    assert tw.summary(run.last(99)).mean_delta[0] == 0


def test_a_different_eos_is_warned_of_before_scoring_and_reported_apart(warned, serve, tmp_path):
    base = write_tokenizer(tmp_path / "base", eos="<|endoftext|>", template=None)
    student, teacher = serve(base, script=encode(base, "The answer<|endoftext|>")), serve()
    options = {"student": student.url, "teachers": [teacher.url], "dataset": ["Why?"]}
    assert (
        "a response with '<|endoftext|>' and tiny-tokenizer with '<|im_end|>'"
        in warned(**options, dry_run=True)[1]
    )
    assert not student.sampling_requests
    assert warned(**options)[0].tokens().segment.tolist() == ["response", "response", "stop"]


@pytest.mark.parametrize("noise", [0, 0.02, 0.25])
def test_the_noise_floor_is_kept_and_warned_of_above_the_tie(warned, serve, noise, no_fingerprints):
    def noisy_after_the_first_pass(request, reply):
        if is_scoring(request) and len(teacher.requests) > 1:
            for entry in reply["meta_info"]["input_token_logprobs"][1:]:
                entry[0] -= noise

    teacher = serve(tamper=noisy_after_the_first_pass)
    run, said = warned(teachers=[f"big={teacher.url}"], contexts=["full"], dataset=["No solution?", PROBLEM])
    assert run.provenance["noise_floor"] == pytest.approx(noise, abs=1e-5)
    assert ("Two passes of big" in said) == (noise > 0.05)
