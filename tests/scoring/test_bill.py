"""A dry run's bill, set against what the real run then sends and writes."""

import re
import shutil
import tempfile
import warnings
from pathlib import Path
from types import SimpleNamespace

import msgspec
import pytest
from aiohttp import web

import tokenwin as tw
from tests.fakes.sglang import is_scoring
from tokenwin.run import store
from tokenwin.run.journal import journal_path

pytestmark = [
    pytest.mark.filterwarnings("ignore::tokenwin.TokenwinWarning"),
    pytest.mark.usefixtures("no_probes"),
]


@pytest.fixture
def student(serve):
    """It never stops, so every response reaches the limit."""
    return serve(script=(), eos_ids=[])


@pytest.fixture
def teacher(serve):
    return serve(script=(), eos_ids=[], salt=1)


@pytest.fixture
def job(teacher, student, tmp_path):
    student.engine.script = teacher.engine.script = [50 + (7 * i * i + i) % 199 for i in range(1500)]
    return {
        "teachers": ["self", f"big={teacher.url}"],
        "dataset": ["Why?", "What is it that we are asked?", "How?"],
        "n_samples_per_prompt": 2,
        "max_new_tokens": 10,
        "output": tmp_path / "run.parquet",
    }


@pytest.fixture
def bill(score, capsys, student, teacher):
    def lines(**options):
        score(**options, dry_run=True)
        student.requests.clear()
        teacher.requests.clear()
        text = capsys.readouterr().out.partition("--- estimated cost ---\n")[2]
        return {line[:18].strip(): line[18:] for line in text.splitlines()}

    return lines


def numbers(text):
    return [int(number.replace(",", "")) for number in re.findall(r"\d[\d,]*", text)]


def sizes(text):
    units = {"bytes": 1, "kB": 1e3, "MB": 1e6, "GB": 1e9}
    return [float(size) * units[unit] for size, unit in re.findall(r"([\d.]+) (bytes|[kMG]B)", text)]


def check_against_requests(billed, *servers):
    requests = [request for server in servers for request in server.requests]
    scoring = [request for request in requests if is_scoring(request)]
    assert numbers(billed["scoring passes"]) == [len(scoring)]
    assert numbers(billed["tokens to sample"]) == [
        sum(r["sampling_params"]["max_new_tokens"] for r in requests)
    ]
    assert sum(numbers(billed["tokens to score"])) == sum(len(request["input_ids"]) for request in scoring)


@pytest.mark.parametrize(
    ("more", "passes", "sampled"),
    [
        ({}, 18, 60),
        ({"top_logprobs": 3}, 30, 60),
        ({"teacher_samples": 2}, 18, 180),
        ({"shard": "1/2"}, 6, 20),
    ],
)
def test_the_bill_is_what_is_sent(bill, score, job, student, teacher, more, passes, sampled):
    billed = bill(**job, **more)
    assert numbers(billed["scoring passes"] + billed["tokens to sample"]) == [passes, sampled]
    assert billed["time"].startswith("roughly")
    run = score(**job, **more)
    check_against_requests(billed, student, teacher)
    longest = max(len(run.prompt_ids(rollout)) for rollout in run.rollouts().rollout)
    assert numbers(billed["longest prompt"]) == [longest, 1]
    again = bill(**job, **more)
    assert numbers(again["scoring passes"] + again["tokens to sample"] + again["disk"]) == [0] * 5


def test_the_limit_is_lowered_to_what_the_model_holds(bill, score, job, student):
    student.engine.context_length = 64
    job |= {"max_new_tokens": 1000, "teachers": ["self"]}
    billed = numbers(bill(**job)["tokens to sample"])[0]
    assert 0 <= billed - score(**job).rollouts().n_tokens.sum() <= 6


@pytest.mark.parametrize("held_in", ["output", "journal", "rollouts"])
@pytest.mark.parametrize("top", [0, 3])
def test_finished_work_is_not_billed(bill, score, job, student, teacher, monkeypatch, held_in, top):
    job |= {"top_logprobs": top}
    teacher.tamper = lambda request, reply: web.Response(status=400)
    if held_in == "journal":
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(store, "write", lambda *_: 1 / 0)
            score(**job)
    else:
        score(**job)
    teacher.tamper = None
    if held_in == "rollouts":
        job |= {"rollouts": job["output"], "dataset": None}
    billed = bill(**job)
    assert numbers(billed["scoring passes"] + billed["tokens to sample"]) == [12 if top else 6, 0]
    score(**job)
    check_against_requests(billed, student, teacher)


@pytest.mark.parametrize("suffix", [".parquet", ".jsonl"])
def test_values_that_an_older_run_lacks_are_billed(bill, score, job, student, teacher, suffix):
    path = job["output"].with_suffix(suffix)
    job |= {"top_logprobs": 3, "output": path}
    score(**job)
    records, newer = (
        list(store.read(path)),
        ("top_overlap", "teacher_at_student_top", "student_at_teacher_top"),
    )
    for record in records:
        record.scores = [msgspec.structs.replace(each, **dict.fromkeys(newer)) for each in record.scores]
    store.write(records, path)
    assert numbers(bill(**job)["scoring passes"]) == [0]  # the same command leaves it as it is
    job |= {"rollouts": path, "dataset": None}
    billed = bill(**job)
    assert numbers(billed["scoring passes"]) == [24]
    score(**job)
    check_against_requests(billed, student, teacher)


def test_what_an_edited_hint_makes_again_is_billed(bill, score, job, student, teacher):
    def hint(problem, rollout):
        return None if problem.question == left_out else "So,"

    job |= {"contexts": {"mine": hint}, "teacher_samples": 1}
    left_out = "How?"
    score(**job)
    left_out = None
    billed = bill(**job)
    score(**job)
    assert (
        numbers(billed["scoring passes"])
        == [12]
        == [len(student.scoring_requests + teacher.scoring_requests)]
    )
    assert numbers(billed["teacher samples"]) == [6]
    left_out = "Why?"
    with pytest.raises(tw.InputError, match="was edited"):
        bill(**job)


@pytest.mark.parametrize("suffix", [".parquet", ".jsonl"])
@pytest.mark.parametrize(("top", "tokens"), [(0, 1500), (8, 400), (0, 3)])
def test_the_disk_is_an_upper_bound_and_not_far_above(bill, score, job, monkeypatch, suffix, top, tokens):
    path = job["output"].with_suffix(suffix)
    job |= {"output": path, "top_logprobs": top, "max_new_tokens": tokens}
    total, output, journal = sizes(bill(**job)["disk"])
    written, write = [], store.write
    monkeypatch.setattr(
        store, "write", lambda *a: written.append(journal_path(path).stat().st_size) or write(*a)
    )
    score(**job)
    assert path.stat().st_size <= output
    assert written[0] <= journal
    assert total < 3 * (path.stat().st_size + written[0])


def test_a_slower_server_gives_a_longer_time(bill, job, student):
    student.latency = 0.2  # so 1,500 steps take 5 minutes at least
    amount, unit = bill(**job | {"max_new_tokens": 1500})["time"].split()[1:3]
    assert unit == "hours," or (unit == "minutes," and int(amount) >= 5)


def test_a_failed_pass_leaves_the_time_unknown(bill, job, teacher):
    teacher.tamper = lambda request, reply: web.Response(status=400, text="No")
    assert bill(**job)["time"] == "unknown, as a short pass of big failed (HTTP 400: No)"


@pytest.mark.parametrize("saved", [True, False])
def test_a_job_that_may_not_fit_is_warned_of(score, job, monkeypatch, student, saved):
    job["output"] = job["output"] if saved else None
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        score(**job)
    assert not [warning for warning in caught if "disk" in str(warning.message)]
    asked = []
    monkeypatch.setattr(shutil, "disk_usage", lambda at: asked.append(Path(at)) or SimpleNamespace(free=2000))
    with pytest.warns(tw.TokenwinWarning, match=f"2.0 kB free.*{'output=' if saved else 'TMPDIR'}"):
        assert len(score(**job, seed=1, overwrite=True)) == 6
    assert asked[0] == job["output"].parent if saved else asked[0].parent == Path(tempfile.gettempdir())
