"""--top-logprobs from end to end, against values worked out from whole distributions."""

import numpy as np
import pandas as pd
import pytest
from aiohttp import web

import tokenwin as tw
from tests.fakes.models import write_model, write_tokenizer
from tests.fakes.plain_forward import PlainForward, top_k_measures
from tests.fakes.tiny import decode
from tests.fakes.vllm import FakeVLLM

pytestmark = pytest.mark.filterwarnings("ignore:.*length limit")
K = 4
DIVERGENCES = {"reverse_kl", "forward_kl", "jsd"}
ENTROPIES = {"student_entropy", "teacher_entropy"}


def whole(server, run):
    prompt, ids = list(run.prompt_ids(0)), run.tokens().token_id.tolist()
    return np.array([server.engine.model.next_logprobs(prompt + ids[:i]) for i in range(len(ids))])


def assert_columns(run, expected, names):
    tokens = run.tokens()
    assert set(tokens) & (DIVERGENCES | ENTROPIES) == names
    for name in names:
        assert tokens[name].tolist() == pytest.approx(expected[name], abs=1e-4), name


def assert_top_lists(run, distributions, *, exact_entropy):
    for stored, rows in zip(run._records[0].scores, distributions, strict=True):
        assert stored.top_ids.tolist() == np.argsort(-rows)[:, :K].ravel().tolist()
        assert stored.top_logprob == pytest.approx(-np.sort(-rows)[:, :K].ravel(), abs=1e-4)
        assert stored.entropy_exact is exact_entropy


@pytest.fixture
def top(score):
    return lambda **options: score(**{"dataset": ["Why?"], "top_logprobs": K} | options)


@pytest.mark.slow
@pytest.mark.parametrize(("chunk", "k"), [(None, K), (1, K), (2, K), (None, 128)])
def test_servers_give_every_column_whole_or_in_chunks(top, student, serve, chunk, k):
    teacher = serve(salt=1)
    run = top(teachers=[teacher.url], score_chunk_tokens=chunk, top_logprobs=k)
    p, q = whole(student, run), whole(teacher, run)
    assert_columns(run, top_k_measures(p, q, k), DIVERGENCES | ENTROPIES)
    if k == K:
        assert_top_lists(run, (p, q), exact_entropy=False)


def test_top_tokens_hold_both_models_values_at_either_ones_top(top, student, serve, tiny_tokenizer):
    teacher = serve(salt=1)
    run = top(teachers=[teacher.url])
    p, q, table = whole(student, run), whole(teacher, run), run.top_tokens()
    either = [{*np.argsort(-ours)[:K], *np.argsort(-theirs)[:K]} for ours, theirs in zip(p, q, strict=True)]
    assert table.groupby("position").token_id.apply(sorted).tolist() == list(map(sorted, either))
    assert table.student_logprob.tolist() == pytest.approx(p[table.position, table.token_id], abs=1e-4)
    assert table.teacher_logprob.tolist() == pytest.approx(q[table.position, table.token_id], abs=1e-4)
    readable = table[~table.text.str.contains("\\", regex=False)]
    assert readable.text.tolist() == [decode(tiny_tokenizer, [i]) for i in readable.token_id]


def test_in_process_the_entropy_is_exact(tiny_model, tmp_path):
    other = write_model(tmp_path / "other", seed=1)
    run = tw.score(student=tiny_model, teachers=[other], dataset=["Why?"], max_new_tokens=8, top_logprobs=K)
    sent = run.prompt_ids(0), run.tokens().token_id.tolist()
    p, q = (PlainForward(folder).distributions(*sent) for folder in (tiny_model, other))
    exact = top_k_measures(p, q, p.shape[1])
    expected = top_k_measures(p, q, K) | {name: exact[name] for name in ENTROPIES}
    assert_columns(run, expected, DIVERGENCES | ENTROPIES)
    assert_top_lists(run, (p, q), exact_entropy=True)


def test_the_null_experiment_has_no_divergence(top):
    assert np.abs(top().tokens()[list(DIVERGENCES)].to_numpy()).max() < 1e-6


def test_without_the_option_there_are_no_such_columns(score):
    assert not set(score().tokens()) & (DIVERGENCES | ENTROPIES)


def test_both_formats_keep_it_all_with_the_text_of_each_alternative(top, serve, tiny_tokenizer, tmp_path):
    run = top(teachers=[serve(salt=1).url])
    for name in ("run.jsonl", "run.parquet"):
        run.save(tmp_path / name)
        loaded = tw.load(tmp_path / name)
        pd.testing.assert_frame_equal(loaded.tokens(), run.tokens())
        (record,) = loaded._records
        for stored, made in zip(record.scores, run._records[0].scores, strict=True):
            np.testing.assert_array_equal(stored.top_ids, made.top_ids)
            np.testing.assert_array_equal(stored.top_logprob, made.top_logprob)
        texts = dict(zip(record.piece_ids.tolist(), record.piece_texts, strict=True))
        assert set(texts) == {i for stored in record.scores for i in stored.top_ids.tolist()}
        readable = {i: text for i in texts if "\ufffd" not in (text := decode(tiny_tokenizer, [i]))}
        assert readable and readable.items() <= texts.items()


@pytest.mark.parametrize("kind", ["router", "old", "vllm"])
@pytest.mark.parametrize(("role", "left"), [("student", "reverse_kl"), ("teacher", "forward_kl")])
def test_a_backend_that_cannot_score_chosen_ids_says_so(top, serve, tiny_tokenizer, kind, role, left):
    with FakeVLLM(tiny_tokenizer) as vllm:
        limited = {"router": serve(router=True), "old": serve(version="0.5.9"), "vllm": vllm}[kind]
        student, teacher = (limited, serve(salt=1)) if role == "student" else (serve(salt=1), limited)
        with pytest.warns(Warning) as caught:
            run = top(student=student.url, teachers=[teacher.url], max_new_tokens=4)
    assert any("cannot return log-probs for the other" in str(warning.message) for warning in caught)
    assert_columns(run, top_k_measures(whole(student, run), whole(teacher, run), K), ENTROPIES | {left})


def test_a_top_id_that_the_other_model_lacks_is_never_sent(top, serve, tmp_path):
    padded = serve(write_tokenizer(tmp_path / "padded", vocab_size=600), script=range(20))
    teacher = serve(salt=1)
    run = top(student=padded.url, teachers=[teacher.url], max_new_tokens=20)
    lacking = (np.argsort(-whole(padded, run))[:, :K] >= teacher.engine.vocab_size).any(1)
    assert 0 < lacking.sum() < 20
    assert run.tokens().reverse_kl.isna().tolist() == lacking.tolist()
    assert run.tokens().forward_kl.notna().all()


def test_a_rerun_fills_the_divergences_that_a_failed_student_score_left_out(top, student, serve, tmp_path):
    teacher = serve(salt=1)
    options = {"teachers": [teacher.url], "output": tmp_path / "run.parquet"}
    student.tamper = lambda request, _: web.Response(status=500) if "top_logprobs_num" in request else None
    with pytest.warns(Warning, match="missing"):
        assert "reverse_kl" not in top(**options).tokens()
    student.tamper = None
    run = top(**options)
    assert_columns(run, top_k_measures(whole(student, run), whole(teacher, run), K), DIVERGENCES | ENTROPIES)


def test_top_tokens_added_later_follow_the_prompt_of_the_stored_scores(score, student):
    def hint(problem):
        return word

    word = "So,"
    first = score(dataset=["Why?"], contexts={"mine": hint})
    word = "Well,"
    with pytest.warns(tw.TokenwinWarning, match="scored with a different prompt"):
        (record,) = score(rollouts=first, dataset=None, contexts={"mine": hint}, top_logprobs=K)._records
    stored, ids = record.scores[1], record.ids.tolist()
    assert stored.prompts[0].text.endswith("So,")
    prompt = stored.prompts[0].ids.tolist()
    rows = np.array([student.engine.model.next_logprobs(prompt + ids[:i]) for i in range(len(ids))])
    assert stored.top_ids.tolist() == np.argsort(-rows)[:, :K].ravel().tolist()
