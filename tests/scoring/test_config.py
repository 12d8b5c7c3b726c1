"""Options from a TOML file."""

import dataclasses
import json

import pytest
from typer.testing import CliRunner

import tokenwin as tw
from tests.fakes.tiny import chat, decode
from tokenwin.cli.app import app
from tokenwin.scoring.options import Options

pytestmark = pytest.mark.filterwarnings("ignore::tokenwin.TokenwinWarning")


@pytest.fixture
def config(tmp_path, student, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "problems.jsonl").write_text('{"question": "Why?", "solution": "So."}\n')

    def write(text):
        (tmp_path / "run.toml").write_text(f'student = "{student.url}"\ndataset = "problems.jsonl"\n{text}')
        return "run.toml"

    return write


def test_a_config_holds_every_option(config):
    words = ["output", "tokenizer", "teacher_tokenizer", "input_key", "answer_key", "solution_key", "reward"]
    wholes = ["max_problems", "n_samples_per_prompt", "max_new_tokens", "seed", "top_logprobs", "retries"]
    wholes += ["teacher_samples", "concurrency", "score_concurrency", "score_chunk_tokens", "timeout"]
    values = (
        dict.fromkeys(words, "a:b")
        | dict.fromkeys(wholes, 3)
        | dict.fromkeys(["temperature", "top_p", "mask_ratio"], 0.25)
        | dict.fromkeys(["overwrite", "shuffle", "trust_remote_code", "dry_run"], True)
        | dict.fromkeys(["student_thinking", "teacher_thinking"], "off")
        | {"teachers": ["self"], "contexts": ["full"], "answer_format": "answer", "shard": "1/2"}
    )
    text = "".join(f"{name.replace('_', '-')} = {json.dumps(value)}\n" for name, value in values.items())
    options = dataclasses.asdict(Options.of({"config": config(text + "chat_template_kwargs = {a = 1}")}))
    assert {name: options[name] for name in values} == values
    assert options["chat_template_kwargs"] == {"a": 1}


def test_exact_combinations(config, tiny_tokenizer):
    text = """
        combinations = [
            {teacher = "quick=self", context = "mine", thinking = "off"},
            {teacher = "slow=self", context = "mine", thinking = "on"},
            {teacher = "self", context = "begun"},
        ]
        [contexts]
        mine = "{{ solution }} {{ question }}"
        begun = {prefill = "{{ solution }}\\n"}
    """
    run = tw.score(config=config(text))
    pairs = tw.summary(run)[["teacher", "context"]].to_numpy().tolist()
    assert {tuple(pair): decode(tiny_tokenizer, run.prompt_ids(0, *pair)) for pair in pairs} == {
        ("quick", "mine"): chat("So. Why?") + "<think>\n\n</think>\n\n",
        ("slow", "mine"): chat("So. Why?"),
        ("self", "begun"): chat("Why?") + "So.\n",
    }


def test_flags_win_over_the_config(config):
    text = """
        seed = 1
        temperature = 0.5
        combinations = [{teacher = "old=self", context = "full"}]
        contexts = {a = "A {{ question }}", b = "B {{ question }}"}
    """
    flags = ["--config", config(text), "--seed", "0", "--teacher", "self", "--context", "b"]
    assert CliRunner().invoke(app, ["score", *flags]).exit_code == 0
    run = tw.load("run.parquet")
    assert tw.summary(run)[["teacher", "context"]].to_numpy().tolist() == [["self", "b"]]
    assert [run.provenance["settings"][name] for name in ("seed", "temperature")] == [0, 0.5]
    with pytest.warns(tw.TokenwinWarning, match="dataset= is not used"):
        assert len(
            tw.score(config="run.toml", rollouts=run, output="again.parquet", teachers="self", contexts="b")
        ) == len(run)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("temprature = 1", r"'temprature' \(in run.toml\). Did you mean temperature"),
        ("seed = ", "run.toml is not valid TOML"),
        ("seed = true", "seed= must be a whole number"),
        ('shuffle = "no"', "shuffle= must be true or false"),
        ('teacher = "a"\nteachers = ["b"]', "Both teacher and teachers"),
        ('teacher = "self"\ncombinations = [{teacher = "self"}]', "not both"),
        ('combinations = [{teacher = "self", contxt = "full"}]', "Correct .*contxt"),
        ('combinations = [["self", "full", "on"], ["self", "full", "off"]]', "NAME=MODEL"),
        ('teacher = "self"\n[contexts.mine]\ntext = "{{ question }}"', "table of template, prefill"),
    ],
)
def test_a_mistake_in_the_config_is_named(config, text, message):
    with pytest.raises(tw.InputError, match=message):
        tw.score(config=config(text))
