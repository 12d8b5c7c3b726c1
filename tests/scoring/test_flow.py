"""What is in flight at once, as the servers see it, and what a new pass of the student outdates."""

import asyncio

import msgspec
import numpy as np
import pytest

import tokenwin as tw
from tests.fakes.sglang import is_scoring
from tokenwin.backends.local import Local
from tokenwin.run import store
from tokenwin.run.records import AT_OTHERS_TOP, OVERLAPS, STUDENT_PAIR
from tokenwin.run.top_tokens import Crossed

pytestmark = [pytest.mark.usefixtures("no_probes"), pytest.mark.filterwarnings("ignore:.*length limit")]
K, TOKENS, ROLLOUTS = 4, 5, 12
PLAIN = {"contexts": ["same_as_student"], "retries": 0}
NEWER = ("centred", *OVERLAPS, *AT_OTHERS_TOP)


class Crowd:
    """Holds each scoring reply until `expected` are waiting, and a little longer for any that follow."""

    def __init__(self, expected):
        self.expected, self.now, self.most = expected, 0, 0

    async def __call__(self, request, reply):
        if is_scoring(request):
            self.now += 1
            self.most = max(self.most, self.now)
            await until(lambda: self.most >= self.expected)
            await asyncio.sleep(0.03)
            self.now -= 1


async def until(condition):
    """Gives up in the end, which leaves the test's own assertion to fail."""
    for _ in range(1000):
        if condition():
            return
        await asyncio.sleep(0.01)


@pytest.fixture
def room_for(monkeypatch):
    name = "tokenwin.scoring.passes.rollouts.TOP_VALUES_IN_FLIGHT"
    return lambda passes: monkeypatch.setattr(name, int(passes * TOKENS * K))


@pytest.fixture
def student(serve):
    return serve(script=range(10, 30))


@pytest.fixture
def many(score):
    defaults = {
        "dataset": [f"Why {i}?" for i in range(ROLLOUTS)],
        "max_new_tokens": TOKENS,
        "top_logprobs": K,
    }
    return lambda **options: score(**defaults | options)


def with_response(problem, rollout):
    return [{"role": "user", "content": f"You said {rollout.response!r}. Again?"}]


@pytest.mark.parametrize("context", ["same_as_student", with_response])
def test_passes_in_flight_fill_the_budget_and_no_more(many, serve, room_for, context):
    room_for(3)
    teacher = serve(salt=1)
    if context is with_response:  # no pass of the student's goes before, so the teacher sees them all
        teacher.tamper = crowd = Crowd(3)
        run = many(teachers=[teacher.url], contexts=[context])
    else:
        crowd, student = Crowd(3), serve(script=range(10, 30))
        student.tamper = teacher.tamper = crowd
        run = many(student=student.url, teachers=[teacher.url])
    assert crowd.most == 3
    assert run.tokens().jsd.notna().sum() == ROLLOUTS * TOKENS


def test_given_rollouts_keep_to_the_budget(many, student, room_for, tmp_path):
    many(top_logprobs=0, output=tmp_path / "run.parquet")
    room_for(3)
    student.tamper = crowd = Crowd(3)
    tw.score(
        rollouts=tmp_path / "run.parquet", student=student.url, teachers=["self"], top_logprobs=K, **PLAIN
    )
    assert crowd.most == 3


def test_a_model_in_this_process_keeps_to_the_budget(tiny_model, room_for, monkeypatch):
    room_for(3)
    crowd, score = Crowd(3), Local.score

    async def counted(self, request):
        await crowd({"sampling_params": {"max_new_tokens": 0}}, None)
        return await score(self, request)

    monkeypatch.setattr(Local, "score", counted)
    options = {"dataset": ["Why?"], "n_samples_per_prompt": 8, "max_new_tokens": TOKENS, "top_logprobs": K}
    run = tw.score(student=tiny_model, teachers=["self"], **options, **PLAIN)
    assert len(run.tokens()) == 8 * TOKENS
    assert crowd.most == 3


def test_a_run_without_top_tokens_has_no_such_budget(many, student, room_for):
    room_for(1)
    student.tamper = crowd = Crowd(2 * ROLLOUTS)
    many(top_logprobs=0)
    assert crowd.most == 2 * ROLLOUTS


def test_a_rollout_beyond_the_budget_goes_alone_with_one_teacher_at_a_time(many, student, room_for):
    room_for(0.5)
    student.tamper = crowd = Crowd(1)
    run = many(dataset=["Why?", "How?"], teachers=[f"a={student.url}", f"b={student.url}"])
    assert crowd.most == 1
    assert run.tokens().jsd.notna().sum() == 2 * 2 * TOKENS


@pytest.mark.parametrize("k", [0, K])
def test_all_sampling_finishes_while_scoring_is_stalled(many, student, room_for, k):
    room_for(1)
    sampled_by_first_score = []

    async def stall(request, reply):
        if is_scoring(request) and not sampled_by_first_score:
            await until(lambda: len(student.sampling_requests) == 2 * ROLLOUTS)
            sampled_by_first_score.append(len(student.sampling_requests))

    student.tamper = stall
    many(top_logprobs=k, concurrency=2, teacher_samples=1)
    assert sampled_by_first_score[0] == 2 * ROLLOUTS


def rewrite(path, change):
    records = list(store.read(path))
    for record in records:
        record.scores = [change(score) for score in record.scores]
    store.write(records, path)


@pytest.mark.parametrize("suffix", [".parquet", ".jsonl"])
@pytest.mark.parametrize("salt", [0, 1])  # with the student's own weights, the newer lists are empty
def test_an_older_output_is_complete_and_gains_the_newer_values_as_rollouts(
    many, student, serve, tmp_path, capsys, suffix, salt
):
    path, teacher = tmp_path / f"run{suffix}", serve(salt=salt)
    options = {"teachers": [teacher.url], "output": path}
    expected = many(dataset=["Why?"], **options)._records[0].scores[1]
    rewrite(path, lambda score: msgspec.structs.replace(score, **dict.fromkeys(NEWER)))
    teacher.requests.clear()
    many(dataset=["Why?"], **options)
    assert "already complete" in capsys.readouterr().err and not teacher.requests

    for _ in range(2):  # the second time, nothing is lacking
        run = tw.score(rollouts=path, student=student.url, top_logprobs=K, **options, **PLAIN)
        assert len(teacher.requests) == 1
    for name in NEWER:
        np.testing.assert_array_equal(getattr(run._records[0].scores[1], name), getattr(expected, name))


@pytest.mark.parametrize("asked_again", [True, False])
def test_new_top_lists_of_the_student_outdate_what_was_set_against_the_old(
    many, student, serve, tmp_path, asked_again
):
    path, teacher, other = tmp_path / "run.parquet", serve(salt=1), serve(salt=2)
    expected = many(dataset=["Why?"], teachers=[f"t={teacher.url}"]).tokens().reverse_kl
    # A sampler's values and lists, which a pass of the student replaces.
    student.engine, engine = serve(salt=3, script=range(10, 30)).engine, student.engine
    stale = many(dataset=["Why?"], teachers=[f"t={teacher.url}"], output=path).tokens().reverse_kl
    assert not np.allclose(stale, expected)
    rewrite(path, lambda s: msgspec.structs.replace(s, source="sampler") if s.pair == STUDENT_PAIR else s)
    student.engine = engine

    teachers = [f"t={teacher.url}" if asked_again else f"u={other.url}"]
    run = tw.score(rollouts=path, student=student.url, teachers=teachers, top_logprobs=K, **PLAIN)
    (record,) = run._records
    score = record.scores[1]
    assert Crossed.of(record, score.pair) is not None  # it would refuse values for other lists
    if asked_again:
        assert score.reverse_kl == pytest.approx(expected.to_numpy())
    else:
        assert score.fields_held() == ["logprob", "entropy", "top_ids", "top_logprob"]


def test_a_teacher_added_without_top_tokens_leaves_the_stored_ones(many, student, serve, tmp_path):
    path = tmp_path / "run.parquet"
    (before,) = many(dataset=["Why?"], teachers=[f"t={serve(salt=1).url}"], output=path)._records
    (after,) = tw.score(rollouts=path, student=student.url, teachers=[f"u={student.url}"], **PLAIN)._records
    assert [s.fields_held() for s in after.scores] == [*(s.fields_held() for s in before.scores), ["logprob"]]
