"""A template that prints the date prints the same one for a rollout, on whatever day it is scored."""

import json
from datetime import date, datetime

import pytest

import tokenwin as tw
from tests.fakes.models import CHAT_TEMPLATE, write_family, write_tokenizer
from tests.fakes.tiny import encode
from tests.scoring.ungraded import ungraded  # noqa: F401
from tokenwin.run import store
from tokenwin.run.journal import Journal, journal_path

pytestmark = [
    pytest.mark.filterwarnings("ignore::tokenwin.TokenwinWarning"),
    pytest.mark.usefixtures("ungraded"),
]

SELF = {"teachers": ["self"], "contexts": ["same_as_student"]}
PRINTED = {"llama3_2": "{:02} Mar 2031", "gptoss": "2031-03-{:02}", "unknown": "It is {:02}.03."}


@pytest.fixture
def set_day(monkeypatch):
    """Sets tokenwin's clock and that of transformers to a day in March 2031."""

    def to(day):
        today = type("Today", (date,), {"today": staticmethod(lambda: date(2031, 3, day))})
        now = type("Now", (datetime,), {"now": staticmethod(lambda zone=None: datetime(2031, 3, day, 12))})
        monkeypatch.setattr("tokenwin.scoring.planning.dates.date", today)
        monkeypatch.setattr("tokenwin.scoring.planning.plan.datetime", now)
        monkeypatch.setattr("transformers.utils.chat_template_utils.datetime", now)

    to(1)
    return to


@pytest.fixture(params=PRINTED)
def template(request):
    return request.param


@pytest.fixture
def student(serve, tmp_path, template):
    if template == "unknown":
        folder = write_tokenizer(
            tmp_path / "m", template="It is {{ strftime_now('%d.%m.') }}" + CHAT_TEMPLATE
        )
    else:
        folder = write_family(tmp_path, template)
    return serve(folder, script=encode(folder, "So" + json.loads(read_config(folder))["eos_token"]))


def read_config(folder):
    return (folder / "tokenizer_config.json").read_text()


def assert_printed(run, template, days):
    assert (run.tokens().delta == 0).all()
    for record, day in zip(run._records, days, strict=True):
        texts = [score.prompts[0].text for score in record.scores]
        assert len(texts) == 2 and all(PRINTED[template].format(day) in text for text in texts)


def forget_the_day(path):
    """As in a run from before the day was stored."""
    records = list(store.read(path))
    for record in records:
        provenance = json.loads(record.provenance)
        del provenance["template_date"]
        record.provenance = json.dumps(provenance)
    store.write(records, path)


@pytest.mark.parametrize("is_old", [False, True])
def test_a_teacher_added_later_gets_the_students_day(score, student, template, set_day, tmp_path, is_old):
    first = score(teachers=[], contexts=None, output=(path := tmp_path / "run.parquet"))
    assert first.provenance["template_date"] == "2031-03-01"
    if is_old:
        forget_the_day(path)
    set_day(2)
    assert_printed(tw.score(rollouts=path, student=student.url, **SELF), template, [1, 1])


@pytest.mark.parametrize("is_old", [False, True])
def test_a_run_goes_on_with_the_day_it_began_on(score, template, set_day, tmp_path, is_old):
    score(output=(path := tmp_path / "run.parquet"))
    if is_old:
        forget_the_day(path)
    record = next(store.read(path))
    path.unlink()
    with Journal(journal_path(path)) as journal:
        journal.start(record.provenance)
        journal.add(0, record)
    for day in (2, 3):  # from the journal, and then complete
        set_day(day)
        assert_printed(score(output=path), template, [1, 1])
    assert_printed(score(output=path, overwrite=True), template, [3, 3])


def test_shards_of_two_days_join_and_keep_their_days(score, student, template, set_day, tmp_path):
    for shard in (0, 1):
        set_day(1 + shard)
        score(teachers=[], contexts=None, shard=f"{shard}/2", output=tmp_path / "shards")
    set_day(3)
    assert_printed(tw.score(rollouts=tmp_path / "shards", student=student.url, **SELF), template, [1, 2])


def test_a_users_own_date_wins(score, template, set_day):
    assert_printed(score(chat_template_kwargs={"date_string": "09 Mar 2031"}), template, [9, 9])


@pytest.mark.parametrize("template", ["llama3_2", "gptoss"])
def test_a_logged_prompt_keeps_its_day(score, student, template, set_day, tmp_path):
    logged = score()._records[0].scores[0].prompts[0].text
    (log := tmp_path / "log.jsonl").write_text(json.dumps({"prompt": logged, "response": "So"}))
    set_day(2)
    run = tw.score(rollouts=log, student=student.url, **SELF)
    assert [score.prompts[0].text for score in run._records[0].scores] == [logged, logged]


def test_a_template_with_no_date_stores_none(serve):
    provenance = tw.score(student=serve().url, dataset=["Why?"]).provenance
    assert "template_date" not in provenance
    assert provenance["settings"]["student"]["chat_template_kwargs"] == {}
