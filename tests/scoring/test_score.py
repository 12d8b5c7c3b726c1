"""What makes a number right, seen through `tw.score`."""

import asyncio
import json
import math
from contextlib import nullcontext

import numpy as np
import pytest

import tokenwin as tw
from tests.fakes.models import write_tokenizer
from tests.fakes.sglang import is_scoring
from tests.fakes.tiny import EOS, chat, decode, encode

BOXED = "\n\nPut your final answer in \\boxed{}."
QUESTIONS = [f"What is {n}?" for n in range(8)]


def responses(run):
    return run.rollouts().set_index("rollout").response.to_dict()


def test_every_teacher_scores_under_every_context(score, student, serve, tiny_tokenizer):
    teacher = serve(salt=1)
    run = score(
        teachers=["self", f"big={teacher.url}"],
        contexts=["answer_only", "same_as_student"],
        dataset=[{"question": "Why?", "answer": 7}],
    )
    response = encode(tiny_tokenizer, "The answer" + EOS)
    hint = "\n\nThe correct final answer is 7. Reach it by your own reasoning."
    plain, hinted = (encode(tiny_tokenizer, chat(f"Why?{extra}{BOXED}")) for extra in ("", hint))
    own = student.expected_logprobs(plain, response)
    assert run.prompt_ids(0) == plain
    for label, server in (("self", student), ("big", teacher)):
        for context, prompt in (("same_as_student", plain), ("answer_only", hinted)):
            tokens = run.tokens().query("teacher == @label and context == @context")
            theirs = server.expected_logprobs(prompt, response)
            assert run.prompt_ids(0, label, context) == prompt
            assert tokens.student_logprob.tolist() == own.tolist()
            assert tokens.teacher_logprob.tolist() == theirs.tolist()
            assert tokens.delta.tolist() == pytest.approx(theirs - own)


def test_default_labels_and_contexts(score, serve):
    run = score(teachers=["self", serve().url], contexts=None, dataset=[{"question": "Why?", "answer": 7}])
    pairs = tw.summary(run)[["teacher", "context"]].to_numpy().tolist()
    assert pairs == [["self", "answer_only"], ["tiny-tokenizer", "same_as_student"]]


@pytest.mark.usefixtures("no_probes")
def test_sampled_ids_are_scored_even_where_the_text_would_be_one_token(score, student, serve, tiny_tokenizer):
    (a,), (b,), (_ab,), (eos,) = (encode(tiny_tokenizer, text) for text in ("a", "b", "ab", EOS))
    student.engine.script, teacher = [a, b, eos], serve()
    run = score(teachers=[teacher.url], dataset=["Why?"])
    sent = [request["input_ids"] for server in (student, teacher) for request in server.scoring_requests]
    assert sent == [[*encode(tiny_tokenizer, chat("Why?")), a, b, eos]] * 2
    assert run.tokens().text.tolist() == ["a", "b", EOS]


def test_the_temperature_of_the_sampler_does_not_enter_the_delta(score, student, tiny_tokenizer, tmp_path):
    def logits_two_and_zero(request, reply):
        field = "input_token_logprobs" if is_scoring(request) else "output_token_logprobs"
        reply["meta_info"][field][-1][0] = -0.127 if is_scoring(request) else -0.018

    student.engine.script, student.tamper = encode(tiny_tokenizer, EOS), logits_two_and_zero
    tokens = score(dataset=["Why?"], temperature=0.5, output=tmp_path / "run.jsonl").tokens()
    assert tokens.delta.tolist() == [0]
    assert tokens.student_logprob.tolist() == pytest.approx([-0.127])
    assert json.loads((tmp_path / "run.jsonl").read_text())["sampler_logprob"] == pytest.approx([-0.018])


@pytest.mark.parametrize("options", [{}, {"temperature": 0.7}, {"score_chunk_tokens": 2}], ids=str)
def test_the_null_experiment_is_all_ties(score, options):
    assert score(**options).tokens().winner.tolist() == ["tie"] * 6


@pytest.mark.usefixtures("no_probes")
def test_the_null_experiment_shows_the_noise_of_a_second_real_pass(score, student):
    def drift(request, reply):
        for entry in reply["meta_info"]["input_token_logprobs"][1:]:
            entry[0] -= len(student.requests)

    student.tamper = drift
    deltas = score(dataset=["Why?"], score_concurrency=1).tokens().delta
    first, second = student.scoring_requests
    assert first == second
    assert deltas.abs().tolist() == pytest.approx([1, 1, 1], abs=1e-5)


def test_unscored_and_probability_zero_stay_apart_and_out_of_the_mean(
    score, student, serve, tiny_tokenizer, tmp_path
):
    def with_odd_values(request, reply):
        entries = reply["meta_info"]["input_token_logprobs"]
        for entry, value in zip(entries[1:6], [None, math.nan, -math.inf, -9999, -3.4e38], strict=True):
            entry[0] = value
        entries[6][0] -= 0.5

    student.engine.script, path = encode(tiny_tokenizer, "12345" + EOS), tmp_path / "run.jsonl"
    run = score(teachers=[serve(tamper=with_odd_values).url], dataset=["Why?"], output=path)
    np.testing.assert_array_equal(run.tokens().teacher_logprob[:5], [np.nan] * 2 + [-np.inf] * 3)
    (row,) = tw.summary(run).itertuples()
    assert (row.n_tokens, row.n_unscored, row.n_zero) == (1, 2, 3)
    assert row.mean_delta == pytest.approx(-0.5)
    json.loads(path.read_text(), parse_constant=pytest.fail)


def test_a_wrong_reply_loses_that_score_whole_and_no_other(score, serve, tiny_tokenizer):
    def cut_one(request, reply):
        if "Why?" in decode(tiny_tokenizer, request["input_ids"]):
            reply["meta_info"]["input_token_logprobs"].pop()

    with pytest.warns(tw.TokenwinWarning, match="1 score missing"):
        tokens = score(teachers=[serve(tamper=cut_one).url]).tokens()
    assert tokens.delta.isna().tolist() == [True] * 3 + [False] * 3
    assert tokens.reason[0].startswith("wrong reply")


@pytest.mark.parametrize("teacher_has", ["no such id", "padding there", "a path on its server only"])
def test_an_id_beyond_the_vocabulary_of_the_teacher_is_never_sent(score, serve, tmp_path, teacher_has):
    wide = write_tokenizer(tmp_path / "wide", extra_tokens=["<new>"], vocab_size=512)
    narrow = write_tokenizer(tmp_path / "narrow", vocab_size=400 if "padding" in teacher_has else None)
    teacher, beyond, options = serve(narrow), encode(wide, "<new>"), {}
    if "server" in teacher_has:
        teacher.model_path, beyond, options = "/only/there", [500], {"teacher_tokenizer": wide}
    student = serve(
        wide, script=lambda ids: (beyond if "Why" in decode(wide, ids) else []) + encode(wide, EOS)
    )
    has_bytes = "server" not in teacher_has  # then the teacher reads them, in its own tokens
    with nullcontext() if has_bytes else pytest.warns(tw.TokenwinWarning, match="1 x unknown token: id 500"):
        tokens = score(student=student.url, teachers=[teacher.url], **options).tokens()
    assert not teacher.crashed
    sent = [request["input_ids"] for request in teacher.requests]
    assert not any(beyond[0] in ids for ids in sent)
    spelled = encode(narrow, "<new>" + EOS)
    assert any(ids[-len(spelled) :] == spelled for ids in sent) == has_bytes
    assert tokens.delta.isna().tolist() == [not has_bytes, not has_bytes, False]
    assert tokens.student_logprob.notna().all()


@pytest.mark.usefixtures("no_probes")
def test_a_rollout_is_scored_while_another_is_still_being_sampled(score, student, serve, tiny_tokenizer):
    teacher, scored_meanwhile = serve(), []

    async def hold_the_first(request, reply):
        if not is_scoring(request) and "Why?" in decode(tiny_tokenizer, request["input_ids"]):
            while not teacher.requests:
                await asyncio.sleep(0.01)
            scored_meanwhile.append(decode(tiny_tokenizer, teacher.requests[0]["input_ids"]))

    student.tamper = hold_the_first
    run = score(teachers=[teacher.url], timeout=20)
    assert scored_meanwhile == [chat("What is it?") + "The answer" + EOS]
    assert run.rollouts().question.tolist() == ["Why?", "What is it?"]


@pytest.mark.filterwarnings("ignore:.*length limit")
def test_a_rollout_depends_only_on_the_seed_its_problem_and_its_sample(score, student):
    student.engine.script = ()
    options = {"dataset": ["Why?"] * 8, "n_samples_per_prompt": 2, "max_new_tokens": 30}
    whole = score(**options)
    identities = whole.rollouts()[["rollout", "problem", "sample"]].to_numpy().tolist()
    assert identities == [[n, n // 2, n % 2] for n in range(16)]
    assert len({request["sampling_params"]["sampling_seed"] for request in student.sampling_requests}) == 16
    drawn = responses(score(**options, max_problems=3, shuffle=True, concurrency=1))
    assert len(drawn) == 6
    assert drawn.items() <= responses(whole).items()
    assert responses(score(**options, seed=1)) != responses(whole)


def test_max_problems_takes_the_first_or_a_seeded_draw(score):
    def taken(**options):
        table = score(dataset=QUESTIONS, max_problems=3, **options).rollouts()
        assert table.question.tolist() == [QUESTIONS[row] for row in table.problem]
        return table.problem.tolist()

    assert taken() == [0, 1, 2]
    assert [0, 1, 2] != taken(shuffle=True) == taken(shuffle=True) != taken(shuffle=True, seed=1)


@pytest.mark.parametrize("router", [False, True])
@pytest.mark.usefixtures("no_probes")
def test_new_tokens_are_lowered_to_what_the_server_can_score(score, serve, router):
    server = serve(context_length=64, router=router, script=[5] * 64)
    with pytest.warns(tw.TokenwinWarning, match="2 of 2 rollouts reached the length limit"):
        run = score(student=server.url)
    assert run.rollouts().finish.tolist() == ["length"] * 2
    assert run.tokens().delta.notna().all()
    assert {len(request["input_ids"]) for request in server.scoring_requests} <= {57, 58}


def test_a_prompt_that_is_too_long_costs_only_its_own_rollout(score, serve):
    with pytest.warns(tw.TokenwinWarning, match="1 rollout missing.*\n.*too long"):
        run = score(student=serve(context_length=64).url, dataset=["?" * 100, "Why?"])
    assert run.rollouts().rollout.tolist() == [1]


def test_score_works_inside_a_running_event_loop(score):
    async def notebook_cell():
        return score()

    assert len(asyncio.run(notebook_cell())) == 2


def test_no_file_is_written_unless_an_output_is_named(score, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert len(score()) == 2
    assert not list(tmp_path.iterdir())


def test_a_misspelt_option_is_named(score):
    with pytest.raises(tw.InputError, match="Did you mean max_new_tokens"):
        score(max_new_token=3)


def test_a_notebook_gets_one_line_of_progress_and_not_every_frame_of_a_bar(score, monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")  # as its kernel sets
    score()
    said = capsys.readouterr().err
    assert said.count("sampled") == 1 and "\x1b" not in said
