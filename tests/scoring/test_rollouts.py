"""`--rollouts` adds scores to rollouts that exist, and keeps those that they have."""

import pytest
from aiohttp import web

import tokenwin as tw
from tests.cli.in_process import run_command
from tests.fakes.tiny import EOS, chat, encode
from tests.inputs import eval_rows

pytestmark = pytest.mark.usefixtures("no_probes")

HINT = {"hint": "{{ question }} Think."}


@pytest.fixture
def first(score, serve, student, tmp_path):
    """A run that the teacher "big" has scored."""
    score(teachers=[f"big={serve(salt=1).url}"], output=tmp_path / "first.parquet")
    student.requests = []
    return tmp_path / "first.parquet"


@pytest.mark.parametrize("name", ["first.parquet", "second.jsonl"])
def test_a_new_teacher_needs_no_student(first, serve, student, tiny_tokenizer, name):
    before, new = tw.load(first).tokens(), serve(salt=2)
    for _ in range(2):
        tokens = tw.score(rollouts=first, teachers=[f"new={new.url}"], output=first.with_name(name)).tokens()
    assert (len(student.requests), len(new.requests)) == (0, 2)
    prompt, response = (encode(tiny_tokenizer, text) for text in (chat("Why?"), "The answer" + EOS))
    added = tokens.query("teacher == 'new' and rollout == 0").teacher_logprob
    assert added.tolist() == new.expected_logprobs(prompt, response).tolist()
    assert tokens.query("teacher == 'big'").delta.tolist() == before.delta.tolist()


def test_a_new_context_is_the_only_work(first, serve, student):
    big = serve(salt=1)
    options = {"student": student.url, "teachers": [f"big={big.url}"], "contexts": ["same_as_student", HINT]}
    run = tw.score(rollouts=first, **options)
    assert (len(student.requests), len(big.requests)) == (0, 2)
    assert run.tokens().equals(tw.score(dataset=["Why?", "What is it?"], **options).tokens())


@pytest.mark.parametrize("context", ["same_as_student", HINT], ids=["same context", "new context"])
def test_a_new_checkpoint_needs_a_new_label(first, serve, context):
    later, saved = serve(salt=2, weight_version="step-2"), first.read_bytes()
    options = {"rollouts": first, "output": first, "contexts": [context]}
    with pytest.raises(tw.InputError, match=r"big / same_as_student.*another weight_version.*NAME=MODEL"):
        tw.score(teachers=[f"big={later.url}"], **options)
    assert first.read_bytes() == saved
    assert tw.summary(tw.score(teachers=[f"later={later.url}"], **options)).teacher.tolist() == [
        "big",
        "later",
    ]


def test_another_student_is_refused(first, serve):
    with pytest.raises(tw.InputError, match="give it with teachers="):
        tw.score(rollouts=first, student=serve(weight_version="step-2").url)


def test_a_part_never_replaces_the_whole(first, serve):
    with pytest.raises(tw.InputError, match="would replace all"):
        tw.score(rollouts=first, output=first, teachers=[serve().url], max_problems=1)


def test_one_model_at_a_time_equals_both_at_once(score, serve, student, tmp_path):
    teacher, path = serve(salt=1), tmp_path / "run.parquet"
    together = score(teachers=[teacher.url])
    score(teachers=[], contexts=[], output=path)
    student.stop()
    assert tw.score(rollouts=path, output=path, teachers=[teacher.url]).tokens().equals(together.tokens())


@pytest.fixture
def foreign(tmp_path, tiny_tokenizer):
    row = eval_rows.row(prompt=[{"role": "user", "content": "Why?"}])
    return {"rollouts": eval_rows.write(tmp_path, row), "tokenizer": tiny_tokenizer}


def test_the_sampler_values_of_an_eval_file_get_a_real_pass(foreign, student, tiny_tokenizer):
    tokens = tw.score(
        student=student.url, teachers=["self"], contexts=["same_as_student"], **foreign
    ).tokens()
    prompt, response = (encode(tiny_tokenizer, text) for text in (chat("Why?"), "x y"))
    assert tokens.student_logprob.tolist() == student.expected_logprobs(prompt, response).tolist() * 2
    assert tokens.teacher_logprob[:3].tolist() == [-0.5] * 3
    assert tokens.delta[3:].tolist() == [0] * 3


def test_sampler_values_that_stay_are_warned_of(foreign, serve):
    with pytest.warns(tw.TokenwinWarning, match="recorded during sampling"):
        tw.score(teachers=[serve().url], **foreign)


def test_a_failed_pass_over_sampler_values_is_a_gap(capsys, foreign, student, tmp_path):
    command = ["score", "--student", student.url, "--output", tmp_path / "run.parquet"]
    command += [f"--{name}={value}" for name, value in foreign.items()]
    student.tamper = lambda request, reply: web.Response(status=400)
    assert run_command(capsys, *command).code == 3
    student.tamper = None
    assert run_command(capsys, *command).code == 0
    assert len(student.requests) == 2


def test_an_eval_file_is_never_written_over(foreign, student):
    with pytest.raises(tw.InputError, match="is not a run"):
        tw.score(student=student.url, output=foreign["rollouts"], **foreign)


def test_a_student_given_later_fills_in_the_divergences(score, student, serve):
    options = {"teachers": [serve(salt=1).url], "top_logprobs": 3}
    with pytest.warns(tw.TokenwinWarning, match="forward KL and JSD are left out"):
        partial = tw.score(rollouts=score(teachers=[], contexts=[], top_logprobs=3), **options)
    filled = tw.score(rollouts=partial, student=student.url, **options)
    assert filled.tokens().equals(score(**options).tokens())


@pytest.mark.filterwarnings("ignore:No student=")
def test_a_reverse_kl_that_cannot_be_had_is_warned_of(first, serve):
    with pytest.warns(tw.TokenwinWarning, match="reverse KL is left out"):
        tw.score(rollouts=first, teachers=[serve().url], top_logprobs=3)


def test_another_number_of_top_tokens_is_refused(score, student):
    with pytest.raises(tw.InputError, match="Give top_logprobs=3"):
        tw.score(rollouts=score(top_logprobs=3), student=student.url, top_logprobs=5)


def test_scores_kept_from_another_prompt_are_warned_of(score, student, recwarn):
    def options(prefill):
        return {"student": student.url, "teachers": ["self"], "contexts": {"mine": lambda problem: prefill}}

    run = score(**options("So,"))
    tw.score(rollouts=run, **options("So,"))
    assert not recwarn
    with pytest.warns(
        tw.TokenwinWarning, match="self / mine are kept, but rollout 0 was scored with a different prompt"
    ):
        tw.score(rollouts=run, **options("Well,"))


@pytest.mark.filterwarnings("ignore:1 rollout missing")
def test_the_count_of_unsampled_rollouts_is_kept(score, student, serve, tmp_path):
    student.tamper = lambda body, _: web.Response(status=400) if len(body["input_ids"]) > 300 else None
    run, teachers = score(dataset=["Why? " * 200, "How?", "Who?"]), [serve().url]
    for shard in ("0/2", "1/2"):
        tw.score(rollouts=run, teachers=teachers, shard=shard, output=tmp_path / "shards")
    for again in (tw.score(rollouts=run, teachers=teachers), tw.load(tmp_path / "shards")):
        assert sum(again.provenance["unsampled"].values()) == 1
