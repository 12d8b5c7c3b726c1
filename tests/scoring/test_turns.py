"""Agents' trajectories on Qwen3's real template. The expected contexts are rendered by transformers."""

import json

import numpy as np
import pytest

import tokenwin as tw
from tests.fakes.models import OTHER_MERGES, real_template, write_tokenizer
from tests.fakes.tiny import EOS, chat, encode
from tests.fakes.trajectories import TOOLS, call, long_chat

pytestmark = [
    pytest.mark.filterwarnings("ignore::tokenwin.TokenwinWarning"),
    pytest.mark.usefixtures("no_probes"),
]

CHAT = [
    {"role": "user", "content": "6*7?"},
    {"role": "assistant", "content": None, "reasoning_content": "Use mul.", "tool_calls": [call(6, 7)]},
    {"role": "tool", "content": "42, or \\boxed{0}"},
    {"role": "assistant", "content": "It is 42.", "reasoning_content": "Done."},
    {"role": "user", "content": "Sure?"},
    {"role": "assistant", "content": "<think>Yes</think>\\boxed{42}"},
]
CALL = '<tool_call>\n{"name": "mul", "arguments": {"a":6,"b":7}}\n</tool_call>'
REPLIES = [
    f"<think>\nUse mul.\n</think>\n\n{CALL}{EOS}",
    f"<think>\nDone.\n</think>\n\nIt is 42.{EOS}",
    f"<think>Yes</think>\\boxed{{42}}{EOS}",  # as written: the template would space it anew
]


@pytest.fixture
def qwen(tmp_path):
    return write_tokenizer(tmp_path / "qwen", template=real_template())


@pytest.fixture
def saved(tmp_path):
    def save(**row):
        (path := tmp_path / "chats.jsonl").write_text(json.dumps(row))
        return path

    return save


def contexts(folder, messages, last_only=False, **options):
    from transformers import PreTrainedTokenizerFast

    tokenizer = PreTrainedTokenizerFast.from_pretrained(folder)
    messages = [m | {"content": m["content"] or ""} for m in messages]
    texts = [
        tokenizer.apply_chat_template(
            messages[:i], tools=TOOLS, tokenize=False, add_generation_prompt=True, **options
        )
        for i, message in enumerate(messages)
        if message["role"] == "assistant" and (not last_only or i == len(messages) - 1)
    ]
    return [encode(folder, text) for text in texts]


def assert_scored_on(run, column, server, prompts, replies, **who):
    written = run.tokens().query("segment != 'tool'")
    for turn, (prompt, reply) in enumerate(zip(prompts, replies, strict=True)):
        assert run.prompt_ids(0, turn=turn, **who) == prompt
        own = written[written.turn == turn]
        assert own.token_id.tolist() == reply
        np.testing.assert_allclose(own[column], server.expected_logprobs(prompt, reply), atol=1e-6)


@pytest.mark.slow
def test_each_turn_is_scored_on_its_own_context(serve, qwen, saved, tmp_path):
    student, teacher = serve(qwen), serve(qwen, salt=1)
    rollouts = saved(messages=CHAT, tools=TOOLS, answer="42")
    tw.score(
        student=student.url,
        teachers=[teacher.url],
        contexts=["answer_only"],
        rollouts=rollouts,
        output=tmp_path / "run.parquet",
    )
    run, replies = tw.load(tmp_path / "run.parquet"), [encode(qwen, reply) for reply in REPLIES]
    assert_scored_on(run, "student_logprob", student, contexts(qwen, CHAT), replies)
    hint = {
        "role": "user",
        "content": "6*7?\n\nThe correct final answer is 42. Reach it by your own reasoning.",
    }
    assert_scored_on(
        run, "teacher_logprob", teacher, contexts(qwen, [hint, *CHAT[1:]]), replies, teacher="qwen"
    )
    # The first two turns extend one another. The user's next message drops their thinking.
    assert len(student.scoring_requests) == len(teacher.scoring_requests) == 2

    tokens, row = run.tokens(), run.rollouts().iloc[0]
    tool = tokens[tokens.segment == "tool"]
    assert "".join(tool[tool.turn == 1].text) == "\n" + chat("Sure?")
    assert tool[["student_logprob", "teacher_logprob", "delta", "winner"]].isna().all().all()
    assert "".join(tokens[tokens.segment == "answer"].text) == "42"
    assert (row.n_turns, row.reward, row.origin, (tokens.segment == "stop").sum()) == (3, 1, "retokenised", 3)
    summary = tw.summary(run).iloc[0]
    assert (summary.n_tokens, summary.n_unscored) == (sum(map(len, replies)), 0) == (row.n_written, 0)


def test_with_thinking_off_no_turn_extends_the_last(serve, qwen, saved):
    messages = [{k: v for k, v in message.items() if k != "reasoning_content"} for message in CHAT[:4]]
    server = serve(qwen)
    run = tw.score(student=server.url, rollouts=saved(messages=messages, tools=TOOLS), student_thinking="off")
    replies = [encode(qwen, text + EOS) for text in (CALL, "It is 42.")]
    assert_scored_on(run, "student_logprob", server, contexts(qwen, messages, enable_thinking=False), replies)
    assert len(server.scoring_requests) == 2


def test_top_tokens_and_kl_are_kept_for_the_models_own_tokens(serve, qwen, saved):
    options = {"teachers": ["self"], "contexts": ["same_as_student"], "top_logprobs": 3}
    tokens = tw.score(student=serve(qwen).url, rollouts=saved(messages=CHAT, tools=TOOLS), **options).tokens()
    for column in ("delta", "reverse_kl", "forward_kl", "jsd"):
        np.testing.assert_allclose(tokens[column], np.where(tokens.segment == "tool", np.nan, 0), atol=1e-5)


def test_a_teacher_with_another_tokenizer_reads_every_turn(serve, qwen, saved, tmp_path):
    folder = write_tokenizer(tmp_path / "other", template=real_template(), merges=OTHER_MERGES)
    teacher = serve(folder)
    run = tw.score(
        student=serve(qwen).url, teachers=[teacher.url], rollouts=saved(messages=CHAT, tools=TOOLS)
    )
    sums = run.tokens().groupby("turn").teacher_logprob.sum()
    for turn, (prompt, reply) in enumerate(zip(contexts(folder, CHAT), REPLIES, strict=True)):
        assert run.prompt_ids(0, "other", turn=turn) == prompt
        assert sums[turn] == pytest.approx(
            teacher.expected_logprobs(prompt, encode(folder, reply)).sum(), abs=1e-3
        )
    assert tw.summary(run).coverage[0] == 1


@pytest.mark.parametrize("template", ["qwen2_5", None])
def test_calls_survive_a_template_that_would_mangle_or_drop_them(tmp_path, saved, template):
    folder = write_tokenizer(
        tmp_path / "model", **({"template": real_template(template)} if template else {})
    )
    run = tw.load(saved(messages=CHAT[:4], tools=TOOLS), tokenizer=folder)
    written = encode(
        folder, '<tool_call>\n{"name": "mul", "arguments": {"a": 6, "b": 7}}\n</tool_call>' + EOS
    )
    assert run.tokens().query("turn == 0 and segment != 'tool'").token_id.tolist()[-len(written) :] == written
    assert str(written)[1:-1] in str(run.prompt_ids(0, turn=1))


def test_inline_code_output_is_context_but_is_not_scored_or_graded(student, tiny_tokenizer, saved):
    parts = ["```python\nprint(1)\n```", "\n```output\n\\boxed{1}\n```\n", "So \\boxed{2}"]
    with pytest.warns(tw.TokenwinWarning, match="treated as a tool's output"):
        run = tw.score(
            student=student.url, rollouts=saved(prompt="Why?", response="".join(parts), answer="2")
        )
    prompt, code, output, end = (encode(tiny_tokenizer, text) for text in (chat("Why?"), *parts))
    assert_scored_on(run, "student_logprob", student, [prompt, prompt + code + output], [code, end])
    assert len(student.scoring_requests) == 1 and run.rollouts().reward[0] == 1


@pytest.mark.slow
def test_200_turns_of_131072_tokens_take_one_pass(serve, qwen, saved):
    server = serve(qwen, context_length=140_000)
    messages = long_chat(200, 131_072, lambda text: len(encode(qwen, text)))
    run = tw.score(student=server.url, rollouts=saved(messages=messages, tools=TOOLS))
    row, last = run.rollouts().iloc[0], run.tokens().query("turn == 199")
    assert (row.n_turns, row.n_tokens, len(server.scoring_requests)) == (200, 131_072, 1)
    prompt = run.prompt_ids(0, turn=199)
    assert prompt == contexts(qwen, messages, last_only=True)[0]
    np.testing.assert_allclose(
        last.student_logprob, server.expected_logprobs(prompt, last.token_id), atol=1e-6
    )


ASK = CHAT[0]
OPENS = "qwen3_5_think"  # its prompt ends in "<think>\n"


def said(content, **fields):
    return {"role": "assistant", "content": content, **fields}


def calling(content, arguments):
    return said(content, tool_calls=[{"type": "function", "function": {"name": "f", "arguments": arguments}}])


def in_tags(arguments):
    return f'<tool_call>\n{{"name": "f", "arguments": {arguments}}}\n</tool_call>{EOS}'


@pytest.mark.parametrize(
    ("template", "message", "written"),
    [
        ("qwen3", said(None, reasoning="So", finish_reason="length"), "<think>\nSo"),
        (OPENS, said(None, reasoning="So", finish_reason="length"), "So"),
        (OPENS, said("<think>\nSo"), "So"),
        (OPENS, said("So", finish_reason="length"), "So"),
        (OPENS, said("4"), f"\n</think>\n\n4{EOS}"),
        (OPENS, said("So\n</think>\n\n4"), f"So\n</think>\n\n4{EOS}"),
        ("qwen3", said("4", reasoning="So", finish_reason="length"), "<think>\nSo\n</think>\n\n4"),
        ("qwen3", said("\n\n4", reasoning="\nSo\n"), f"<think>\nSo\n</think>\n\n4{EOS}"),
        ("qwen3", said("<think>So</think>4", reasoning="So"), f"<think>So</think>4{EOS}"),
        ("qwen3_5_nothink", said("<think>\n\n</think>\n\n4"), f"4{EOS}"),
        ("qwen3", calling("Wait.\n", "{}"), "Wait.\n" + in_tags("{}")),
        ("qwen3", calling(None, ""), in_tags("{}")),
        ("qwen2_5", calling("Wait.", '{"a":6'), "Wait.\n" + in_tags('{"a":6')),
        (OPENS, calling(None, '{"a":6'), "\n</think>\n\n" + in_tags('{"a":6')),
    ],
)
def test_a_reply_is_what_the_model_wrote_before_a_server_split_it(
    tmp_path, saved, template, message, written
):
    folder = write_tokenizer(tmp_path / "model", template=real_template(template))
    assert tw.load(saved(messages=[ASK, message]), tokenizer=folder).rollouts().response[0] == written


def test_a_greeting_is_part_of_the_prompt(serve, qwen, saved):
    messages, server = [said("Hello."), ASK, said("42")], serve(qwen)
    options = {"teachers": ["self"], "contexts": ["same_as_student"]}
    run = tw.score(student=server.url, rollouts=saved(messages=messages, tools=TOOLS), **options)
    prompts, replies = contexts(qwen, messages, last_only=True), [encode(qwen, "42" + EOS)]
    assert_scored_on(run, "teacher_logprob", server, prompts, replies, teacher="self")


def test_a_last_reply_that_was_cut_before_it_began_is_no_turn(serve, qwen, saved):
    messages = [ASK, said("42"), ASK, said("", finish_reason="length")]
    options = {"teachers": ["self"], "contexts": ["same_as_student"]}
    run = tw.score(student=serve(qwen).url, rollouts=saved(messages=messages), **options)
    assert run.tokens().delta.tolist() == [0] * len(encode(qwen, "42" + EOS))


def test_a_decoded_trajectory_gets_no_eos_that_it_may_not_have_had(qwen, saved):
    output = "Call.\nuser\n<tool_response>\n42\n</tool_response>\nassistant\nIt i"
    run = tw.load(saved(input="user\n6*7?\nassistant\n", output=output, score=0, step=1), tokenizer=qwen)
    assert run.rollouts().response[0].endswith("<|im_start|>assistant\nIt i")


@pytest.mark.parametrize("tokenised_first", [False, True])
def test_a_think_tag_that_the_prompt_wrote_is_not_scored_again(serve, tmp_path, saved, tokenised_first):
    folder = write_tokenizer(tmp_path / "model", template=real_template(OPENS))
    server, rollouts = serve(folder), saved(prompt=[ASK], response="<think>\nSo \\boxed{42}", answer="42")
    run = tw.score(student=server.url, rollouts=rollouts, tokenizer=str(folder) if tokenised_first else None)
    prompt, reply = encode(folder, chat("6*7?") + "<think>\n"), encode(folder, "So \\boxed{42}")
    assert_scored_on(run, "student_logprob", server, [prompt], [reply])
    assert (set(run.tokens().segment), run.rollouts().reward[0]) == ({"think"}, 0)


def test_a_later_teacher_does_not_tokenise_a_chat_whose_scores_failed(serve, qwen, tmp_path):
    rows = [{"messages": [ASK, said(text)]} for text in ("The answer", "The answer " * 200)]
    (path := tmp_path / "chats.jsonl").write_text("\n".join(map(json.dumps, rows)))
    first = tw.score(student=serve(qwen, context_length=100).url, rollouts=path)
    other = write_tokenizer(tmp_path / "other", template=real_template(), merges=OTHER_MERGES)
    tokens = tw.score(teachers=[serve(other).url], rollouts=first).tokens()
    assert tokens[tokens.rollout == 1].token_id.tolist() == encode(qwen, "The answer " * 200 + EOS)
