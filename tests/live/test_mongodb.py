"""A real mongod that asks for a password, with synthetic documents. The models are fake servers."""

import json
import time
import traceback
from collections import Counter
from datetime import datetime
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pymongo
import pytest
from bson import DBRef, Decimal128, Int64, ObjectId

import tokenwin as tw
from tests.cli.in_process import run_command
from tests.docs import manual
from tests.docs.test_examples import Reader
from tests.fakes.agentcpm import API_KEY, CALLS, Documents, calling, eventful, said
from tests.fakes.models import real_template, write_tokenizer
from tests.fakes.sglang import FakeSGLang
from tests.fakes.tiny import encode
from tests.inputs import test_mongo as plain
from tests.live.mongod import ABSENT, find_mongod, running_mongod
from tokenwin.errors import InputError, TokenwinError
from tokenwin.run.journal import journal_path
from tokenwin.run.records import Detail, json_text

pytestmark = pytest.mark.filterwarnings("ignore::tokenwin.TokenwinWarning")

PASSWORD = "hunter2/@:?"
SECRETS = ("hunter2", API_KEY)
ID = ObjectId("0123456789abcdef01234567")


def chats():
    typed = {"at": datetime(2026, 1, 2), "by": DBRef("InferenceService", ID), "n": Int64(3)}
    for n, model in enumerate(["v1", "v2", "v2"]):
        messages = [said("user", f"6*{n}?"), said("assistant", str(6 * n))]
        yield {"messages": messages, "model": model, "reward": Decimal128(str(n % 2)), **typed}


class Server:
    def __init__(self, port):
        self.port = port
        with pymongo.MongoClient("127.0.0.1", port) as first:
            first.admin.command("createUser", "root", pwd=PASSWORD, roles=["root"])
        self.client = pymongo.MongoClient("127.0.0.1", port, username="root", password=PASSWORD)
        self.documents, database = eventful(), self.client.run1
        self.expected, _ = plain.read(self.documents)
        self.documents.move_to(database)
        database.chats.insert_many(chats())
        database.create_collection("empty")
        database.create_collection("services", viewOn="InferenceService", pipeline=[])
        self.client.admin.command(
            "createUser", "reader", pwd=PASSWORD, roles=[{"role": "read", "db": "run1"}]
        )

    def address(self, database="run1", query="", user="reader", password=PASSWORD):
        login = f"{user}:{quote(password, safe='')}@" if user else ""
        return f"mongodb://{login}127.0.0.1:{self.port}/{database}?authSource=admin{query}"


@pytest.fixture(scope="module")
def mongod():
    return find_mongod() or pytest.skip(ABSENT)


@pytest.fixture(scope="module")
def server(mongod, tmp_path_factory):
    with running_mongod(mongod, tmp_path_factory.mktemp("mongod"), "--auth", "--noscripting") as port:
        server = Server(port)
        with server.client:
            yield server


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_tokenizer(tmp_path_factory.mktemp("models") / "model", template=real_template())


@pytest.fixture
def models(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with FakeSGLang(model) as student, FakeSGLang(model, salt=1) as teacher:
        yield student, teacher


class Commands(pymongo.monitoring.CommandListener):
    def __init__(self):
        self.sent, self.replies = [], []

    def started(self, event):
        if not event.command_name.startswith("sasl"):  # logging in
            self.sent.append(event.command_name)

    def succeeded(self, event):
        self.replies.append(event.reply)

    def failed(self, event):
        pass


@pytest.fixture
def commands(server):
    """Of every client that is made from now on."""
    pymongo.monitoring.register(listener := Commands())
    yield listener
    pymongo.monitoring._LISTENERS.command_listeners.remove(listener)


def records(run):
    return [entry.read(Detail.LOGPROBS) for entry in run.contents.index]


def test_the_server_gives_what_the_plain_documents_do(server):
    for found, expected in zip(records(tw.load(server.address())), server.expected, strict=True):
        found.provenance = expected.provenance
        assert json_text(found) == json_text(expected)


def test_each_reply_is_scored_after_the_request_that_it_answered(server, models, model):
    from transformers import AutoTokenizer

    student, teacher = models
    run = tw.score(student=student.url, teachers=[teacher.url], rollouts=server.address())
    assert [record.reward for record in records(run)] == [1, 0, 1, 1, None, 0]
    template, given = AutoTokenizer.from_pretrained(model), []
    for call in list(server.client.run1[CALLS].find({"response": {"$type": "object"}}).sort("_id"))[:-1]:
        request, (choice,) = call["request"], call["response"]["choices"]
        prompt = template.apply_chat_template(
            request["messages"], tools=request["tools"], add_generation_prompt=True, tokenize=False
        )
        ending = "" if choice["finish_reason"] == "length" else "<|im_end|>"
        given.append((encode(model, prompt), encode(model, choice["message"]["content"] + ending)))
    turns = [(r.rollout, turn) for r in records(run) for turn in range(r.outline.n_turns)]
    assert [list(run.prompt_ids(rollout, turn=turn)) for rollout, turn in turns] == [p for p, _ in given]
    tokens = run.tokens().query("segment != 'tool'")
    assert len(tokens) == sum(len(reply) for _, reply in given) and np.isfinite(tokens.delta).all()
    sent = [request["input_ids"] for request in teacher.scoring_requests]
    assert all(any(ids[: len(p + reply)] == p + reply for ids in sent) for p, reply in given)


def test_it_only_reads_a_few_times_and_never_the_keys(server, commands):
    documents = Documents()
    task = documents.task()
    for n in range(300):
        episode = documents.episode(task).fail().reply(calling(6, n), "the first result")
        episode.reply("b", "2", logprobs={"content": [{"token": "never-fetched"}]}).reply("c", "3").reply("d")
    documents.move_to(database := server.client.many)
    database.command("profile", 2)
    assert len(tw.load(server.address("many", user="root"))) == 300
    database.command("profile", 0)
    names = Counter(commands.sent)
    assert names == {"listCollections": 1, "find": 1 + 3 * 2, "aggregate": 3, "endSessions": 1}
    seen = list(database.system.profile.find({"appName": "tokenwin", "ns": {"$ne": "many.$cmd"}}))
    assert {entry["ns"] for entry in seen} == {"many.Record", "many.Task", f"many.{CALLS}"}
    assert not any(entry.get(written) for entry in seen for written in ("ninserted", "nModified", "ndeleted"))
    received = str(commands.replies)
    assert received.count("the first result") == 300  # of the 900 requests that hold it
    assert API_KEY not in received and "never-fetched" not in received


@pytest.mark.parametrize("name", ["InferenceService", "services"])
def test_the_keys_are_not_read_even_if_named(server, commands, name):
    with pytest.raises(InputError, match="keys"):
        tw.load(server.address(query=f"&collection={name}"))
    assert set(commands.sent) <= {"listCollections", "endSessions"}


def test_a_collection_with_a_filter(server):
    chosen = '&collection=chats&filter={"model":"v2","at":{"$gte":{"$date":"2026-01-01T00:00:00Z"}}}'
    found = records(tw.load(server.address(query=chosen)))
    assert [(record.response, record.reward) for record in found] == [("6", 1), ("12", 0)]
    assert (
        json.loads(found[0].metadata).items() >= {"at": "2026-01-02T00:00:00", "by": str(ID), "n": 3}.items()
    )
    assert len(tw.load(server.address("run1.chats", "&limit=2"))) == 2
    assert len(tw.load(server.address(query='&filter={"split":"train"}'))) == 2


@pytest.mark.parametrize(
    ("wrong", "complaint"),
    [
        ({"password": "hunter2-wrong"}, "refused the user name or the password"),
        ({"user": None}, "does not allow reading run1.*USER:PASSWORD@HOST"),
        ({"database": "run2"}, "does not allow reading run2|no database 'run2'"),
        ({"database": "run2", "user": "root"}, "no database 'run2'.*It has: .*run1"),
        ({"query": "&collection=chat"}, "no collection 'chat'. It has: Disp.*, chats"),
        ({"query": "&collection=empty"}, "empty is empty"),
        ({"query": '&filter={"split":"test"}'}, "no document of Record matches"),
        ({"query": '&collection=chats&filter={"model":"v3"}'}, "no document of chats matches"),
        ({"query": '&filter={"score":{"$above":0}}'}, r"filter was refused.*\$above"),
        ({"query": '&filter={"_id":{"$oid":"7"}}'}, "filter has a wrong value"),
        ({"query": "&collection=Task"}, "nor rollouts in a known format"),
        ({"query": "&replicaSet=rs0"}, "leave out replicaSet"),
    ],
)
def test_each_mistake_has_its_own_message(server, wrong, complaint):
    address, started = server.address(**wrong), time.monotonic()
    with pytest.raises(TokenwinError, match=complaint) as raised:
        tw.load(address)
    assert time.monotonic() - started < 25  # the driver's own wait is 30 s
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


def test_no_command_prints_or_saves_a_secret(server, models, model, capsys, monkeypatch):
    address, valid = server.address(), server.address(query='&filter={"split":"valid"}')
    score = ("score", "--student", models[0].url, "--teacher", models[1].url)
    Path("../run.toml").write_text(f"rollouts = '{address}'")
    journals, unlink = [], Path.unlink

    def keeping_journals(path, *more, **named):
        journals.extend(
            [path.read_bytes()] if path == journal_path(Path("run.jsonl")) and path.exists() else []
        )
        unlink(path, *more, **named)

    monkeypatch.setattr(Path, "unlink", keeping_journals)
    monkeypatch.setattr("tokenwin.cli.plot._serve", lambda *_: None)
    printed = ""
    for command in [
        ("show", address, "--tokenizer", model),
        ("plot", address, "--tokenizer", model),
        ("plot", "--input", address, "--tokenizer", model, "--student", models[0].url),
        ("report", address, "--output", "report.html"),
        ("report", address, valid, "--json"),
        ("compare", address, valid, "--output", "compare.html"),
        ("convert", address, "converted.jsonl"),
        (*score, "--rollouts", address, "--dry-run"),
        (*score, "--rollouts", address, "--output", "run.jsonl"),
        (*score, "--config", "../run.toml", "--output", "run.jsonl"),
    ]:
        done = run_command(capsys, *command)
        assert done.code == 0, (command[0], done.stderr)
        printed += done.stdout + done.stderr
    saved = {path.name: path.read_text() for path in Path().iterdir()}
    assert len(saved) == 5 and journals
    assert "run1-live.parquet" in printed and "<title>run1" in saved["token_winner_interactive.html"]
    assert f"mongodb://127.0.0.1:{server.port}/run1" in saved["run.jsonl"]
    assert not [secret for secret in SECRETS if secret in f"{printed}{saved}{journals}"]


def test_the_manuals_examples_work(mongod, models, model, tmp_path_factory, capsys):
    with running_mongod(mongod, tmp_path_factory.mktemp("mongod")) as port:
        with pymongo.MongoClient("127.0.0.1", port) as client:
            eventful().move_to(client.run1)
            client.logs.chats.insert_many(chats())
        ports = {"27017": port, "30000": models[0].port, "30001": models[1].port}
        Reader(capsys, model, ports).follow(manual.read("docs/mongodb.md"))
