"""`session.branch` and `tokenwin branch`, against fake servers."""

import itertools
import shutil
import threading

import numpy as np
import pandas as pd
import pytest
from aiohttp import web

import tokenwin as tw
from tests.cli.in_process import run_command
from tests.fakes.tiny import EOS, decode, encode
from tokenwin.errors import Cancelled
from tokenwin.run.journal import Journal, journal_path
from tokenwin.run.records import Branch, Detail

pytestmark = pytest.mark.filterwarnings("ignore:.*first token")
WORDS = "abcdefgh 8 * 12 jklmnop"  # the star is where it goes wrong
PROBLEM = {"question": "What is 8 + 12?", "answer": "20"}


@pytest.fixture
def slipping(serve, tiny_tokenizer):
    """Its first rollout slips. Otherwise it is right unless it continues from after the star."""
    calls = itertools.count()

    def script(ids):
        asked, _, written = decode(tiny_tokenizer, ids).partition("assistant\n")
        if not written and next(calls) == 0:
            return encode(tiny_tokenizer, f"{WORDS} \\boxed{{96}}{EOS}")
        is_right = "*" not in written or "20" in asked
        return encode(tiny_tokenizer, f" \\boxed{{{20 if is_right else 96}}}{EOS}")

    return serve(script=script)


@pytest.fixture
def session(slipping):
    with tw.connect(student=slipping.url, teachers=["self"], retries=0, concurrency=1) as opened:
        yield opened


@pytest.fixture
def scored(session):
    run = session.score(dataset=[PROBLEM], n_samples_per_prompt=2, top_logprobs=3, max_new_tokens=60)
    assert run.rollouts()["reward"].tolist() == [0, 1]
    return run


def ids_of(run):
    return run.tokens().query("rollout == 0")["token_id"].tolist()


def star(run):
    return run.tokens().query("rollout == 0")["text"].tolist().index("*")


@pytest.mark.slow
def test_each_kind_continues_from_the_stored_ids_and_is_graded(session, scored, slipping, tiny_tokenizer):
    slipping.requests.clear()
    at, ids = star(scored), ids_of(scored)
    grown = session.branch(scored, rollout=0, position=at, samples=2)
    top = scored.top_tokens().query("rollout == 0 and position == @at and teacher_rank == 1")
    [favourite] = top["token_id"]
    own, hinted = scored.prompt_ids(0) + ids[:at], scored.prompt_ids(0, "self") + ids[:at]
    sent = slipping.sampling_requests
    assert sorted(r["input_ids"] for r in sent) == sorted(
        [own, hinted, [*own, ids[at]], [*own, favourite]] * 2
    )
    assert len({r["sampling_params"]["sampling_seed"] for r in sent}) == 8
    assert {r["sampling_params"]["max_new_tokens"] for r in sent} == {60 - at, 59 - at}

    table = grown.branches()
    assert " ".join(table).startswith(
        "rollout position teacher context forced_id reward finish n_tokens text"
    )
    forced = table[table["forced_id"] == ids[at]]
    assert forced[["text", "reward", "finish"]].values.tolist() == [["* \\boxed{96}", 0, "stop"]] * 2
    assert set(forced["n_tokens"]) == {len(encode(tiny_tokenizer, "* \\boxed{96}" + EOS))}
    assert table.drop(forced.index)["reward"].tolist() == [1] * 6
    assert scored.branches().empty
    assert list(scored.branches()) == list(table)

    assert len(session.branch(grown, rollout=0, position=at, samples=2).branches()) == len(sent) == 8
    assert len(slipping.sampling_requests) == 8
    assert len(session.branch(grown, rollout=0, position=at, samples=2, seed=1).branches()) == 16
    assert tw.pivots(grown).empty  # only a search confirms


@pytest.mark.slow
def test_a_search_picks_the_wrong_rollout_and_finds_its_slip(session, scored, tmp_path):
    grown = session.branch(scored, budget=128)
    [row] = tw.pivots(grown).to_dict("records")
    assert [row[name] for name in ("rollout", "position", "before", "after", "text")] == [
        0,
        star(scored),
        1,
        0,
        "*",
    ]
    assert row["low"] == pytest.approx(-1) and -1 < row["high"] < -0.7
    assert row["self / answer_only"] == scored.tokens().query("rollout == 0")["delta"].iloc[star(scored)]
    assert len(grown.branches()) <= 128
    assert tw.pivots(grown.last(2)).empty
    with pytest.raises(tw.InputError, match="No wrong rollout is left"):
        session.branch(grown)
    for name in ("run.parquet", "run.jsonl"):
        grown.save(tmp_path / name)
        pd.testing.assert_frame_equal(tw.load(tmp_path / name).branches(), grown.branches())
    rescored = session.score(rollouts=grown, contexts=["same_as_student"])
    pd.testing.assert_frame_equal(rescored.branches(), grown.branches())


@pytest.mark.slow
def test_a_large_run_reads_its_continuations_from_its_file(session, scored, tmp_path, monkeypatch):
    session.branch(scored, 0, 1, samples=1, output=tmp_path / "run.parquet")
    monkeypatch.setattr("tokenwin.run.stored.SMALL_BYTES", 0)
    grown = session.branch(
        tw.load(tmp_path / "run.parquet"), 1, 0, samples=1, output=tmp_path / "run.parquet"
    )
    table = tw.load(tmp_path / "run.parquet").branches()
    pd.testing.assert_frame_equal(table, grown.branches())
    assert set(table["rollout"]) == {0, 1}
    assert all(table["text"].str.contains("boxed"))


@pytest.mark.slow
def test_a_forced_eos_ends_it_without_a_request(session, scored):
    last = len(ids_of(scored)) - 1
    table = session.branch(scored, 0, last, samples=1).branches()
    [row] = table[table["forced_id"] == ids_of(scored)[last]].itertuples()
    assert (row.n_tokens, row.finish, row.reward, row.text) == (1, "stop", 0, EOS)


@pytest.mark.slow
def test_failures_are_null_and_asking_again_fills_only_them(session, scored, slipping):
    calls = itertools.count()
    slipping.tamper = lambda body, _: (
        web.Response(status=400) if "logprob_start_len" not in body and next(calls) % 2 else None
    )
    with pytest.warns(tw.TokenwinWarning, match="4 continuations"):
        gappy = session.branch(scored, 0, 1, samples=2)
    assert gappy.branches()[["reward", "text", "n_tokens"]].isna().sum().tolist() == [4, 4, 4]
    slipping.tamper, _ = None, slipping.requests.clear()
    assert session.branch(gappy, 0, 1, samples=2).branches()["reward"].tolist() == [1] * 8
    assert len(slipping.sampling_requests) == 4


@pytest.mark.slow
def test_cancelled_work_goes_on_in_another_session(session, scored, slipping, tmp_path):
    path, statuses = tmp_path / "out.parquet", []

    def cancel_midway(body, _):
        if len(slipping.sampling_requests) == 50 and not statuses:
            statuses.append(session.runner.status)
            threading.Thread(target=session.runner.cancel).start()

    slipping.tamper, _ = cancel_midway, slipping.requests.clear()
    with pytest.raises(Cancelled):
        session.branch(scored, 0, budget=128, output=path)
    assert "/128" in statuses[0]
    assert not path.exists()
    with tw.connect(student=slipping.url) as another:
        resumed = another.branch(scored, 0, budget=128, output=path)
    assert len(slipping.sampling_requests) < 128 + 10
    assert [file.name for file in tmp_path.glob("out*")] == ["out.parquet"]
    pd.testing.assert_frame_equal(resumed.branches(), session.branch(scored, 0, budget=128).branches())


def test_other_weights_are_refused(scored, serve):
    with tw.connect(student=serve(salt=1).url) as other, pytest.raises(tw.InputError, match="not the one"):
        other.branch(scored, 0, 1)


def test_bad_requests_are_named(session, scored):
    for arguments, words in [
        ({"position": 1}, "needs a rollout to continue"),
        ({"rollout": 7}, "no rollout 7"),
        ({"rollout": 0, "position": 999}, f"from 0 to {len(ids_of(scored)) - 1}"),
        ({"rollout": 0, "position": -1}, "position"),
        ({"rollout": 0, "position": 0, "samples": 0}, "samples"),
        ({"budget": 10**9}, "budget"),
    ]:
        with pytest.raises(tw.InputError, match=words):
            session.branch(scored, **arguments)
    with pytest.raises(tw.InputError, match="lacks the token ids of its prompt"):
        session.branch(tw.from_arrays([1, 2], [-1, -1], [-1, -1]), 0, 1)


@pytest.mark.slow
def test_the_command_adds_to_the_run_in_place(scored, slipping, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scored.save("run.parquet")
    done = run_command(capsys, "branch", "--student", slipping.url, "--budget", 128)
    assert done.code == 0
    assert f"Rollout 0, position {star(scored)}: the chance of success falls from 100% to 0%" in done.stdout
    done = run_command(
        capsys, "branch", "--student", slipping.url, "--rollout", 0, "--position", star(scored)
    )
    assert "self / answer_only gets 16 of 16 right" in done.stdout
    after = tw.load("run.parquet")
    assert set(after.branches()["purpose"]) == {"asked", "search", "confirm"}
    np.testing.assert_array_equal(after.tokens()["delta"], scored.tokens()["delta"])
    assert "1 turning point" in run_command(capsys, "report").stdout

    scored.save("other.parquet")
    refused = run_command(capsys, "branch", "--student", slipping.url, "--output", "other.parquet")
    assert (refused.code, "exists" in refused.stderr) == (2, True)


@pytest.mark.slow
def test_the_command_changes_nothing_but_continuations(session, slipping, capsys, tmp_path):
    path = tmp_path / "run.parquet"
    session.score(dataset=[PROBLEM], teacher_samples=3, max_new_tokens=60, right_above=0.25, output=path)
    asking = "branch", path, "--student", slipping.url, "--rollout", 0, "--position", 0, "--samples", 2
    done = run_command(capsys, *asking, "--right-above", 0.75)
    assert "self / answer_only gets 2 of 2 right" in done.stdout  # and not its three own answers
    assert "`tokenwin plot --right-above 0.75`" in done.stdout
    assert tw.load(path).provenance["right_above"] == 0.25

    with Journal(journal_path(path)) as journal:
        journal.start("{}")
    refused = run_command(capsys, *asking)
    assert (refused.code, "is unfinished" in refused.stderr) == (2, True)


@pytest.mark.slow
def test_grades_do_not_outlive_their_reward_function(session, scored, slipping, tmp_path):
    source = tmp_path / "mine.py"
    source.write_text("def grade(response, problem):\n    return float('96' in response)\n")
    reward, asking = f"{source}:grade", {"rollout": 0, "position": star(scored) + 1, "samples": 1}

    def students(run):
        return run.branches().query("teacher.isna() and forced_id.isna()")["reward"].fillna(-1).tolist()

    grown = session.branch(scored, **asking)
    assert students(grown) == [0]
    with tw.connect(student=slipping.url, teachers=["self"], reward=reward) as other:
        with pytest.warns(tw.TokenwinWarning, match="continuations lose their grades"):
            regraded = other.score(rollouts=grown)
        assert (students(regraded), students(grown)) == ([-1], [0])
        again = other.branch(regraded, **asking)
        assert students(again) == students(other.score(rollouts=again)) == [1]
        source.write_text("def grade(response, problem):\n    return 0.0\n")
        with pytest.warns(tw.TokenwinWarning, match="was edited since"):
            other.branch(again, **asking)


def test_a_teacher_that_does_not_think_is_not_graded_as_if_it_did(serve, tiny_tokenizer, tmp_path):
    folder = shutil.copytree(tiny_tokenizer, tmp_path / "thinker")
    (folder / "chat_template.jinja").write_text(
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
        "<|im_start|>assistant\n{% if enable_thinking is not false %}<think>\n{% endif %}"
    )

    def script(ids):
        thought = "Hm.</think>" if decode(tiny_tokenizer, ids).endswith("<think>\n") else ""
        return encode(tiny_tokenizer, f"{thought}\\boxed{{20}}{EOS}")

    with tw.connect(student=serve(folder, script=script).url, teachers=["self"]) as session:
        run = session.score(dataset=[PROBLEM], teacher_thinking="off")
        table = session.branch(run, 0, 0, samples=1).branches().query("forced_id.isna()")
    assert table[["text", "reward"]].values.tolist() == [["Hm.</think>\\boxed{20}", 1], ["\\boxed{20}", 1]]


def test_a_continuation_from_a_turns_start_is_graded_as_a_new_turn(serve, tiny_tokenizer):
    said = [("user", "What is 8 + 12?"), ("assistant", "Answer: 20"), ("user", "Sure?"), ("assistant", "No.")]
    rows = [{"messages": [{"role": role, "content": text} for role, text in said], "answer": "20"}]
    with tw.connect(student=serve(script=encode(tiny_tokenizer, f"5 checks say so.{EOS}")).url) as session:
        run = session.score(rollouts=rows, teachers=["self"])
        start = run.tokens().query("segment == 'tool'")["position"].max() + 1
        table = session.branch(run, 0, int(start), samples=1).branches()
    assert table.query("forced_id.isna()")["reward"].tolist() == [1, 1]  # the answer is 20, and not 205


@pytest.mark.slow
def test_an_output_is_replaced_only_if_nothing_in_it_is_lost(session, scored, tmp_path):
    path, notes = tmp_path / "run.parquet", tmp_path / "problems.jsonl"
    notes.write_text('{"question": "What is 1 + 1?"}\n')
    with pytest.raises(tw.InputError, match="not a run"):
        session.branch(scored, 0, 1, samples=1, output=notes)
    scored.save(path)
    for narrowed in (scored.where("rollout == 0"), scored.without(teacher="self")):
        with pytest.raises(tw.InputError, match="that this run lacks"):
            session.branch(narrowed, 0, 1, samples=1, output=path)
    for _ in range(2):
        session.branch(scored, 0, 1, samples=1, output=path)
    with pytest.raises(tw.InputError, match="that this run lacks"):
        session.branch(scored, 0, 2, samples=1, output=path)
    session.branch(tw.load(path), 0, 2, samples=1, output=path)
    assert set(tw.load(path).branches()["position"]) == {1, 2}


@pytest.mark.slow
def test_an_earlier_failure_elsewhere_does_not_fail_the_command(session, scored, slipping, capsys, tmp_path):
    record = session.branch(scored, 0, 1, samples=1).contents.entry(0).read(Detail.TOP_TOKENS)
    record.branches[0] = Branch(position=1, seed=5, reason="timed out")
    tw.Run([record]).save(path := tmp_path / "run.parquet")
    asking = "--student", slipping.url, "--rollout", 0, "--position", 2, "--samples", 1
    done = run_command(capsys, "branch", path, *asking)
    assert (done.code, "missing" in done.stderr) == (0, False)


def test_imported_rollouts_are_not_judged_on_another_scale(session):
    rows = [{"prompt": "What is 8 + 12?", "response": "So 20", "answer": "20", "reward": r} for r in (2, 9)]
    run = session.score(rollouts=rows)
    with pytest.raises(tw.InputError, match="above 5 as right"):  # a right answer's 1 would count as wrong
        session.branch(run.right_above(5), 0, 1)
    with pytest.warns(tw.TokenwinWarning, match="does not say how it was sampled"):
        session.branch(run, 0, 1, samples=1)
