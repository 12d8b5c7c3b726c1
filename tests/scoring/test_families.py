"""Qwen, DeepSeek, Llama, Gemma, Mistral and gpt-oss, each on its real chat template."""

import json

import pytest

import tokenwin as tw
from tests.fakes.models import write_family
from tests.fakes.tiny import EOS, chat, encode
from tests.scoring.ungraded import ungraded  # noqa: F401
from tokenwin.inputs.foreign.tokenise import with_tokens
from tokenwin.inputs.load import read_run

pytestmark = pytest.mark.filterwarnings("ignore::tokenwin.TokenwinWarning")

ASK = {"role": "user", "content": "Why?"}
CALL = {"id": "a12345678", "type": "function", "function": {"name": "f", "arguments": {"k": 1}}}
ANALYSIS, NEXT = "<|channel|>analysis<|message|>", "<|end|><|start|>assistant"
FINAL = "<|channel|>final<|message|>"
SELF = {"teachers": ["self"], "contexts": ["same_as_student"]}


def by_transformers(folder, messages, **options):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(folder).apply_chat_template(messages, tokenize=False, **options)


def said(content, thinking=None, **fields):
    thoughts = {"reasoning_content": thinking, "thinking": thinking} if thinking else {}
    return {"role": "assistant", "content": content, **thoughts, **fields}


@pytest.fixture
def log(tmp_path):
    def write(*rows):
        (path := tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return path

    return write


def text_of(run, segment):
    return "".join(run.tokens().query("segment == @segment").text)


@pytest.mark.parametrize(
    ("template", "opening", "closing", "end"),
    [
        ("mistral_large_4", "[THINK]", "[/THINK]", "</s>"),
        ("gptoss", ANALYSIS, NEXT + FINAL, "<|return|>"),
        ("gemma4", "<|channel>thought\n", "<channel|>", "<eos>"),
    ],
)
def test_a_box_in_the_thinking_is_not_the_answer(serve, tmp_path, template, opening, closing, end):
    folder, thought = write_family(tmp_path, template), f"{opening}Maybe \\boxed{{4}}. No.{closing}"
    server = serve(folder, script=encode(folder, f"{thought}The answer is 5.{end}"))
    run = tw.score(student=server.url, dataset=[{"question": "Why?", "answer": "4"}])
    assert (text_of(run, "think"), run.rollouts().reward[0]) == (thought, 0)


@pytest.mark.usefixtures("ungraded")
@pytest.mark.parametrize(
    ("template", "scaffold", "begun", "closed", "answering"),
    [
        ("deepseek_r1_distill", "<think>\n", "<think>\n", "\n</think>\n\n", ""),
        ("deepseekv3_v6", "</think>", "<think>\n", "\n</think>\n\n", ""),
        ("llama3", "", "<think>\n", "\n</think>\n\n", ""),  # it has no marks of its own
        ("gemma4", "", "<|channel>thought\n", "\n<channel|>", ""),
        ("gemma4_v10", "<|channel>thought\n<channel|>", "<|channel>thought\n", "\n<channel|>", ""),
        ("mistral_large_4", "", "[THINK]", "[/THINK]", ""),
        ("gptoss", "", ANALYSIS, NEXT, FINAL),
    ],
)
def test_a_hint_in_the_thinking_has_the_teachers_marks(
    score, serve, tmp_path, template, scaffold, begun, closed, answering
):
    folder = write_family(tmp_path, template)

    def unfinished(problem):
        return "<think>\nAdd"

    def finished(problem):
        return "<think>\nAdd.\n</think>\n\nSo"

    contexts = ["hidden_think_full", unfinished, finished]
    problem = {"question": "Why?", "solution": "<think>Add.</think>"}
    run = score(teachers=[f"t={serve(folder).url}"], contexts=contexts, dataset=[problem])
    asked = by_transformers(folder, [ASK], add_generation_prompt=True)
    assert asked.endswith(scaffold)
    written = [f"{begun}Add.{closed}", f"{begun}Add", f"{begun}Add.{closed}{answering}So"]
    assert [run.prompt_ids(0, "t", name) for name in ("hidden_think_full", "unfinished", "finished")] == [
        encode(folder, asked.removesuffix(scaffold) + text) for text in written
    ]


@pytest.mark.parametrize(
    "reply",
    [said("So."), said("So.", "Hm."), said("", "Hm.", tool_calls=[CALL])],
    ids=["said", "thought", "called"],
)
@pytest.mark.parametrize("template", ["qwen3_5_think", "gemma4_v5", "mistral_large_4", "gptoss"])
def test_a_reply_has_the_ids_that_its_template_gives_it(tmp_path, log, template, reply):
    folder = write_family(tmp_path, template)
    run = tw.load(log({"messages": [ASK, reply], "finish_reason": "stop"}), tokenizer=folder)
    whole = by_transformers(folder, [ASK, reply]).removesuffix("\n")
    prompt = by_transformers(folder, [ASK], add_generation_prompt=True)
    assert run.prompt_ids(0) == encode(folder, prompt)
    assert run.tokens().token_id.tolist() == encode(folder, whole.removeprefix(prompt))
    assert run.tokens().segment.iloc[-1] == "stop"


def test_gpt_oss_is_shown_the_thinking_that_led_to_its_call(tmp_path, log):
    folder = write_family(tmp_path, "gptoss")
    messages = [ASK, said("", "Hm.", tool_calls=[CALL]), {"role": "tool", "content": "1"}, said("So.")]
    run = tw.load(log({"messages": messages}), tokenizer=folder)
    expected = by_transformers(folder, messages[:3], add_generation_prompt=True)
    assert "Hm." in expected and run.prompt_ids(0, turn=1) == encode(folder, expected)


@pytest.mark.parametrize(
    ("template", "reply", "written"),
    [
        ("qwen3", said("So"), "So"),
        ("qwen3", said("", "Hm"), "<think>\nHm"),
        ("qwen3", said("<think>\nHm"), "<think>\nHm"),
        ("qwen3", said("So", "Hm"), "<think>\nHm\n</think>\n\nSo"),
        ("qwen3_5_think", said("Hm"), "Hm"),
        ("mistral_large_4", said("", "Hm"), "[THINK]Hm"),
        ("gptoss", said("", "Hm"), f"{ANALYSIS}Hm"),
        ("gptoss", said("So"), f"{FINAL}So"),
    ],
)
def test_a_reply_whose_finish_is_unknown_gains_no_ending(tmp_path, log, template, reply, written):
    (record,) = read_run(log({"messages": [ASK, reply]}))._records
    record.finish = None
    (record,) = with_tokens([record], write_family(tmp_path, template))
    assert (record.response, record.finish) == (written, None)


@pytest.mark.usefixtures("ungraded")
@pytest.mark.parametrize("names_tokenizer", [False, True])
def test_gemmas_text_ends_with_its_end_of_turn(serve, tmp_path, log, names_tokenizer):
    folder = write_family(tmp_path, "gemma")
    rollouts = log({"prompt": "Why?", "response": "So.", "finish_reason": "stop"})
    run = tw.score(
        student=serve(folder).url, rollouts=rollouts, tokenizer=folder if names_tokenizer else None
    )
    assert run.tokens().token_id.tolist() == encode(folder, "So.<end_of_turn>")


@pytest.mark.usefixtures("ungraded")
@pytest.mark.parametrize(
    ("padding", "end"), [(EOS * 6, EOS), (EOS + "<|endoftext|>" * 5, EOS), ("<|endoftext|>" * 5, "")]
)
def test_padding_is_neither_asked_nor_scored(student, tiny_tokenizer, log, padding, end):
    row = {"prompt": EOS * 2 + chat("Name a colour."), "response": "Deep blue." + padding, "reward": 1.0}
    run = tw.score(student=student.url, rollouts=log(row))
    assert run.prompt_ids(0) == encode(tiny_tokenizer, chat("Name a colour."))
    assert run.tokens().token_id.tolist() == encode(tiny_tokenizer, "Deep blue." + end)


def test_a_pad_token_that_only_the_tokenizer_knows_is_dropped(tmp_path, log):
    row = {"prompt": "Why?", "response": "So.<|end|><|my_pad|><|my_pad|>"}
    assert tw.load(log(row), tokenizer=write_family(tmp_path, "phi3")).rollouts().response[0] == "So.<|end|>"


@pytest.mark.usefixtures("ungraded")
@pytest.mark.parametrize(
    "rejected",
    [
        [{"role": "system", "content": "Be brief."}, ASK, said("So.")],
        [ASK, said("So."), ASK, ASK, said("So.")],
    ],
    ids=["in its prompt", "later"],
)
def test_a_chat_that_the_template_rejects_costs_only_its_own_scores(serve, tmp_path, log, rejected):
    server = serve(write_family(tmp_path, "gemma"))
    rollouts = log({"messages": rejected}, {"messages": [{**ASK, "content": "How?"}, said("So.")]})
    with pytest.warns(tw.TokenwinWarning, match="Rollout 0 cannot be rendered: the chat template"):
        run = tw.score(student=server.url, rollouts=rollouts, **SELF)
    tokens = run.tokens()
    assert len(run) == 2 and set(tokens.rollout) == {1} and (tokens.delta == 0).all()
    assert all(score.reason.startswith("cannot be rendered") for score in run._records[0].scores)
