"""MongoDB without a server: addresses, and the reading of plain documents. tests/live has a real one."""

import json
import socket
import traceback
import warnings
from pathlib import Path
from urllib.parse import urlencode

import pytest

import tokenwin as tw
from tests.cli.in_process import run_command
from tests.fakes.agentcpm import CALLS, Documents, InMemory, calling, eventful, said
from tests.fakes.models import real_template, write_tokenizer
from tests.fakes.sglang import FakeSGLang
from tokenwin.errors import InputError, TokenwinError
from tokenwin.inputs.foreign.importer import Importer
from tokenwin.inputs.mongo import agentcpm
from tokenwin.inputs.mongo.address import address_in
from tokenwin.inputs.rows.columns import Keys
from tokenwin.run.run import Run
from tokenwin.scoring.options import Options

SECRET = "hunter2"


def read(documents, query=""):
    """The rollouts, and all that was warned of."""
    address = address_in(f"mongodb://host/run{query}")
    importer = Importer(str(address), Keys())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        agentcpm.read(
            documents if isinstance(documents, InMemory) else InMemory(documents), address, importer
        )
        return importer.finish(agentcpm.NAME, None), "\n".join(str(warning.message) for warning in caught)


def words(record):
    """Of its prompt after the question, and of its response."""
    prompt, response = json.loads(record.messages)[2:], json.loads(record.transcript)
    return tuple(" ".join(message["content"] for message in part) for part in (prompt, response))


def episode(**fields):
    documents = Documents()
    return documents.episode(documents.task(), **fields)


def test_a_record_is_a_rollout_with_its_tasks_answer():
    records, warned = read(eventful())
    assert [r.reward for r in records] == [
        1,
        0,
        1,
        1,
        None,
        0,
    ]  # the second is abandoned, and the fourth split
    assert [r.problem for r in records] == [0, 0, 1, 1, 2, 1]
    assert [r.answer for r in records] == ["42", "42", "48", "48", "48", "48"]
    assert [r.extracted_answer for r in records] == ["42", "36", "48", "48", "48", None]
    assert [r.finish for r in records] == ["stop"] * 5 + ["length"]
    assert [r.source for r in records] == ["train"] * 2 + ["valid"] * 4
    assert words(records[1]) == ("", f"{calling(6, 6)} Error <answer>36</answer>")
    assert records[0].as_problem().tools[0]["function"]["name"] == "mul"
    assert json.loads(records[5].metadata)["ended_by"] == "length_limit_error"
    assert "not graded yet are left out" in warned


def dropped_tools(e):
    e.reply("a", "1").reply("b", "2").drop_tool_results().reply("c", "3").reply("d")


def shortened_result(e):
    e.reply("a", "a long result").reply("b", "2")
    e.messages[3] = e.messages[3] | {"content": "..."}
    e.reply("c")


def other_tools(e):
    e.reply("a", "1").tools = []
    e.reply("b")


def words_put_in_its_mouth(e):
    e.reply("a", "1").messages.append(said("assistant", "x"))
    e.reply("b")


@pytest.mark.parametrize(
    ("play", "expected", "warning"),
    [
        (lambda e: e.reply("a").reply("b", "1").reply("c"), [("", "a b 1 c")], ""),
        (lambda e: e.fail().reply("a", "1").fail().fail().reply("b"), [("", "a 1 b")], "Calls that failed"),
        (lambda e: e.reply("a", "1").fail(), [("", "a")], "Calls that failed"),
        (lambda e: e.reply("x", finish="length", is_kept=False).reply("a"), [("", "a")], "answered again"),
        (lambda e: e.reply("a", "1", finish="length").reply("b"), [("", "a"), ("a 1", "b")], "is split"),
        (lambda e: e.reply("a", "1").summarise("s").reply("b"), [("", "a"), ("s", "b")], "is split"),
        (dropped_tools, [("", "a 1 b"), ("a b", "c 3 d")], "is split"),
        (shortened_result, [("", "a a long result b"), ("a ... b 2", "c")], "is split"),
        (other_tools, [("", "a"), ("a 1", "b")], "is split"),
        (words_put_in_its_mouth, [("", "a"), ("a 1 x", "b")], "is split"),
    ],
)
def test_each_reply_is_read_once_after_what_the_model_was_given(play, expected, warning):
    play(played := episode())
    records, warned = read(played.documents)
    assert list(map(words, records)) == expected
    assert [json.loads(r.metadata)["part"] for r in records] == list(range(len(expected)))
    assert warning in warned and bool(warning) == bool(warned)


def test_only_the_last_call_of_a_chat_is_fetched_and_a_batch_at_a_time():
    documents = Documents()
    task = documents.task()
    for _ in range(n := agentcpm.BATCH + 1):
        documents.episode(task).reply("a", "1").reply("b", "2").reply("c")
    assert len(read(held := InMemory(documents))[0]) == n
    assert held.requested == [record["traj"][-1].id for record in documents.collections["Record"]]
    assert held.queries == {"Task": 2, CALLS: 4}


def test_the_reward_is_the_grade():
    ranked = episode(step=7).reply("a")
    ranked.record["score"] = 0.9  # as efficient_rewarding leaves it
    (record,), _ = read(ranked.documents)
    assert (record.reward, record.step, json.loads(record.metadata)["record_score"]) == (1, 7, 0.9)
    (record,), warned = read(episode(score=0.0, final="failed_error").reply("a", "1").fail().documents)
    assert record.reward is None and "is not a real grade" in warned


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::tokenwin.TokenwinWarning")
def test_a_trajectory_counts_once_in_accuracy_and_a_servers_failure_never(tmp_path):
    """Of three trajectories, one is right and split in three, one is wrong, and one has no grade."""
    documents = Documents()
    task = documents.task()
    documents.episode(task).reply("a", "1").summarise("s").reply("b", "2").summarise("t t").reply("c")
    documents.episode(task, score=0.0, final="36").reply("<answer>36</answer>")
    documents.episode(task, score=0.0, final="failed_error").reply("a", "1").fail()
    with FakeSGLang(write_tokenizer(tmp_path / "model", template=real_template())) as server:
        run = tw.score(student=server.url, rollouts=Run(read(documents)[0]))
    table = run.rollouts()
    assert table.reward.fillna(-1).tolist() == [1, -1, -1, 0, -1]
    assert table.right.mean() == 0.5
    assert "whose first part has the reward" in table.reward_reason[1]


def test_a_maths_task_has_its_own_fields():
    played = episode(score=0.25).reply("\\boxed{42}")
    played.record.update(meta_infos={}, score=1.0)
    (task,) = played.documents.collections["Task"]
    task["answer"] = task.pop("task_answer")["answer"]
    (record,), _ = read(played.documents)
    assert (record.answer, record.reward) == ("42", 1)


def test_missing_documents_are_warned_of():
    played = episode().reply("a", "1").reply("b", "2").reply("c")
    del played.documents.collections[CALLS][1], played.documents.collections["Task"][0]
    records, warned = read(played.documents)
    assert list(map(words, records)) == [("", "a"), ("a 1 b 2", "c")]
    assert "Some calls are missing" in warned and "task is missing" in warned


def test_unfinished_records_are_read_only_if_asked_for():
    documents = episode(status="running", score=None).reply("a").documents
    with pytest.raises(InputError, match="1 record, but none that is graded"):
        read(documents)
    assert read(documents, '?filter={"status":"running"}')[0][0].reward is None
    assert len(read(eventful(), "?limit=2")[0]) == 2


def test_the_driver_gets_all_but_our_own_options():
    query = '?authSource=admin&collection=chats&filter={"by": "a@b&c+d", "n": {"$gt": 1}}&limit=5&tls=true'
    address = address_in(f"mongodb://me:{SECRET}@a:1,[::1]:2/run{query}")
    assert address.uri == f"mongodb://me:{SECRET}@a:1,[::1]:2/run?authSource=admin&tls=true"
    shown = 'mongodb://a:1,[::1]:2/run?collection=chats&filter={"by":"a@b&c+d","n":{"$gt":1}}&limit=5'
    assert str(address) == shown and address_in(shown) == address
    encoded = urlencode({"filter": json.dumps({"by": "a@b&c+d", "n": {"$gt": 1}}), "limit": 5})
    assert address_in(f"mongodb://a:1,[::1]:2/run.chats?{encoded}") == address
    assert (
        address_in("mongodb+srv://me:x@cluster.example/run").uri == "mongodb+srv://me:x@cluster.example/run"
    )
    assert address_in("mongodb.jsonl") is None
    assert SECRET not in repr(Options.of({"rollouts": address.uri}))


@pytest.mark.parametrize(
    ("rest", "complaint"),
    [
        (f"me:{SECRET}/x@host/run", "%2F"),
        (f"me:{SECRET}?x@host/run", "%3F"),
        (f"me:x@{SECRET}@host/run", "%40"),
        (f"me:{SECRET}/run", "cannot be read.*USER:PASSWORD@HOST"),
        (f"me:{SECRET}@host", "names no database"),
        (f"host/run&tlsCertificateKeyFilePassword={SECRET}", "no database or collection can have"),
        ("host/run?collection=InferenceService", "holds API keys"),
        ("host/run.inference%53ervice", "holds API keys"),
        ("host/run?collection=system.profile", "never read"),
        ("host/local?collection=oplog.rs", "never read"),
        ("host/run?limit=0", "1 or more"),
        ("host/run?filter={split:valid}", "single quotes"),
        ("host/run?filter=[]", "JSON object"),
        ("host/run?filter={}&filter={}", "two filters"),
        ('host/run?filter={"a":1,"a":2}', "twice"),
        ('host/run?filter={"$where":"true"}', "JavaScript"),
        ('host/run?filter={"$or":[{"\\u0024where":"true"}]}', "JavaScript"),
        ("host/run?filter=%7B%22%24where%22:%22true%22%7D", "JavaScript"),
        ('host/run?filter={"$expr":{"$function":{}}}', "JavaScript"),
    ],
)
def test_a_wrong_address_is_refused_and_not_repeated(rest, complaint):
    with pytest.raises(InputError, match=complaint) as raised:
        address_in(f"mongodb://{rest}")
    assert SECRET not in str(raised.value)


@pytest.fixture
def down(tmp_path, monkeypatch):
    """The address of a port that is ours, and at which nothing listens."""
    monkeypatch.chdir(tmp_path)
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"mongodb://me:{SECRET}@127.0.0.1:{held.getsockname()[1]}/run?serverSelectionTimeoutMS=50"


@pytest.mark.parametrize(
    ("more", "complaint"),
    [
        ("", "No MongoDB server answers at mongodb://127.0.0.1.*refused"),
        ("&replicaSet=rs0", "leave out replicaSet"),
        ("&colection=chats", "Unknown option.*it may have collection"),
        (f"&authMechanismProperties={SECRET}", "cannot be used"),
        (f"&authMechanismProperties=CANONICALIZE_HOST_NAME:{SECRET}", "cannot be used"),
        (f"&tlsCertificateKeyFile=absent.pem&tlsCertificateKeyFilePassword={SECRET}", "cannot be used"),
    ],
)
def test_no_traceback_or_warning_holds_a_secret(down, recwarn, more, complaint):
    with pytest.raises(TokenwinError, match=complaint) as raised:
        tw.load(down + more)
    assert SECRET not in "".join(traceback.format_exception(raised.value))
    assert not recwarn.list


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ("plot @ --follow", "not a database"),
        ("@", "No such command"),
        ("branch @", "Make a run first"),
        ("show run.parquet @", "extra argument"),
        ("show --rollout @", "Invalid value"),
        ("convert run.parquet @", "Name a file here"),
        ("plot --sample --output @", "Name a file here"),
        ("report --sample --output @", "must end in"),
        ("score --config @", "Name a file here"),
        ("score --rollouts @ --output @", "Name a file here"),
        ("score --student absent --dataset @", "Name a file here"),
    ],
)
def test_an_address_in_the_wrong_place_keeps_its_secrets(down, capsys, command, complaint):
    address = f"{down}&tlsCertificateKeyFilePassword={SECRET}"
    done = run_command(capsys, *command.replace("@", address).split())
    assert done.code == 2 and complaint in done.stderr
    assert SECRET not in done.stdout + done.stderr
    assert not list(Path().iterdir())


@pytest.mark.parametrize("scheme", ["mongo://", "mongodb-srv://", ""])
def test_a_mistyped_address_keeps_its_secrets(down, scheme):
    more = f'&filter={{"a": 1}}&tlsCertificateKeyFilePassword={SECRET}'
    with pytest.raises(InputError, match=r"127\.0\.0\.1.*does not exist") as raised:
        tw.load(down.replace("mongodb://", scheme) + more)
    assert SECRET not in str(raised.value)


def test_a_path_is_no_address(down):
    with pytest.raises(InputError, match="as a string"):
        tw.load(Path(down))


def test_the_extra_is_named(down, monkeypatch):
    monkeypatch.setattr("tokenwin.inputs.mongo.rollouts.find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"\[mongodb\]"):
        tw.load(down)
