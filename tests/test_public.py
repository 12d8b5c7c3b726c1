"""What programs may rely on. Add to these lists; never take from them, rename or reorder."""

import dataclasses
import inspect
import re
from pathlib import Path

import pytest
import typer.main

import tokenwin as tw
from tokenwin.cli.app import app

FUNCTIONS = {
    "advantage_weights": (
        "run, window=32, *, teacher=None, context=None, shape='exp', clip=0.2, robust=True, "
        "negate_wrong=False"
    ),
    "breakdown": "run, by='segment'",
    "breakdown_chart": "run, by='segment', *, teacher=None, context=None",
    "compare": "runs, tie=0.05, *, include_misaligned=False",
    "compare_chart": "comparison, metric='accuracy', *, teacher=None, context=None",
    "contrast_chart": "run, *, teacher=None, context=None",
    "curves": "run",
    "curves_chart": "run, curve='kl', *, teacher=None, context=None",
    "delta_chart": "run, tie=0.05, *, teacher=None, context=None",
    "explore": "run, n_bins=200, *, align=None, tie=0.05, session=None",
    "findings": "run, tie=0.05, *, include_misaligned=False",
    "from_arrays": (
        "token_ids, student_logprobs, teacher_logprobs, *, tokenizer=None, rewards=None, mask=None, "
        "problems=None, top_logprobs=20, temperature=None, top_p=None, step=None, prompts=None, finish=None, "
        "sampler_logprobs=None, values=None"
    ),
    "heatmap": "run, n_bins=200, *, teacher=None, context=None, align=None, tie=0.05",
    "load": "path, tokenizer=None, *, response_key=None",
    "load_problems": "dataset, *, input_key=None, answer_key=None, solution_key=None, prompt_template=None",
    "metrics": "run, tie=0.05, *, include_misaligned=False",
    "outcome_chart": "run, *, teacher=None, context=None",
    "profile": "run, n_bins=100, *, align=None",
    "profile_chart": "run, n_bins=50, *, align=None, teacher=None, context=None",
    "pushed_chart": "run, n=12, *, teacher=None, context=None",
    "passage": "run, rollout=None, start=None, end=None, *, teacher=None, context=None, tie=0.05",
    "pivots": "run",
    "pushed_tokens": "run, n=15, *, min_count=5",
    "sample": "name='run'",
    "score": (
        "*, student=None, teachers=(), contexts=(), templates=<factory>, combinations=(), dataset=None, "
        "rollouts=None, output=None, overwrite=False, max_problems=None, shuffle=False, "
        "n_samples_per_prompt=1, max_new_tokens=8192, temperature=1.0, top_p=1.0, seed=0, "
        "student_thinking='auto', teacher_thinking=None, chat_template_kwargs=<factory>, "
        "answer_format='auto', tokenizer=None, teacher_tokenizer=None, top_logprobs=0, "
        "teacher_samples=0, mask_ratio=0.5, reward=None, shard=None, concurrency=256, "
        "score_concurrency=None, score_chunk_tokens=None, retries=5, timeout=3600.0, input_key=None, "
        "answer_key=None, solution_key=None, trust_remote_code=False, config=None, dry_run=False, "
        "prompt_template=None, response_key=None, grade_timeout=10.0, right_above=None, "
        "min_pixels=None, max_pixels=None, image_folder=None, fetch_images=False, "
        "environment=None, max_turns=16, max_observation_tokens=4096, environment_timeout=600.0, "
        "max_open_episodes=1024"
    ),
    "summary": "run, tie=0.05, *, include_misaligned=False",
    "weights_chart": "run, window=32, **options",
}
FUNCTIONS["connect"] = FUNCTIONS["score"]
SESSION = {"close": "", "probe": "prompt, response=None, hints=None, **options", "score": FUNCTIONS["score"]}
SESSION["branch"] = "run, rollout=None, position=None, *, samples=16, budget=512, seed=None, output=None"
METHODS = {
    "branches": "",
    "first": "k",
    "last": "k",
    "minus": "context",
    "prompt_ids": "rollout, teacher=None, context=None, turn=0",
    "right_above": "threshold",
    "rollouts": "",
    "save": "path",
    "tokens": "tie=0.05",
    "top_tokens": "",
    "where": "query",
    "with_loss": "loss",
    "without": "*, teacher=None, context=None",
}
CLASSES = ["InputError", "Logger", "Loss", "Problem", "Run", "Session", "TokenwinError", "TokenwinWarning"]
CLASSES += ["Observation"]
FLAGS = {
    "score": (
        "--student --teacher --context --tokenizer --teacher-tokenizer --trust-remote-code --dataset "
        "--rollouts --shard --max-problems --shuffle --input-key --answer-key --solution-key "
        "--n-samples-per-prompt --max-new-tokens --temperature --top-p --seed --student-thinking "
        "--teacher-thinking --chat-template-kwargs --answer-format --mask-ratio --reward --top-logprobs "
        "--teacher-samples --config --output --overwrite --dry-run --concurrency --score-concurrency "
        "--score-chunk-tokens --retries --timeout --prompt-template --response-key --grade-timeout "
        "--right-above --min-pixels --max-pixels --image-folder --fetch-images "
        "--environment --max-turns --max-observation-tokens --environment-timeout --max-open-episodes"
    ),
    "plot": (
        "--input --sample --output --n-bins --align --show-last-k-tokens --show-first-k-tokens --tie "
        "--max-requests --tokenizer --serve --no-serve --port --open --response-key --right-above --loss "
        "--minus --follow --student --teacher --reward --config --environment"
    ),
    **dict.fromkeys(
        ("report", "compare"),
        "--json --output --tie --include-misaligned --tokenizer --response-key --right-above --loss --minus "
        "--sample",
    ),
    "show": (
        "--rollout --teacher --context --tie --tokenizer --response-key --right-above --sample --loss --minus"
        " --start --end --output --width"
    ),
    "branch": (
        "--student --teacher --rollout --position --samples --budget --seed --output --reward --right-above "
        "--tokenizer --config --environment"
    ),
    "convert": "--tokenizer --to --response-key --overwrite",
    "demo": "--output --overwrite",
}
COLUMNS = {
    "rollouts": (
        "rollout problem sample reward finish n_tokens response misaligned question answer reward_reason"
        " origin source step n_turns n_written metadata right extracted_answer feedback limit"
    ),
    "tokens": (
        "rollout teacher context position from_end token_id text segment student_logprob teacher_logprob"
        " delta winner reason turn student_entropy teacher_entropy reverse_kl forward_kl jsd"
    ),
    "compare": (
        "run step source teacher context metric control value low high n_problems difference "
        "difference_low difference_high n_shared note changed"
    ),
    "summary": (
        "teacher context n_tokens mean_delta teacher_share student_share tie_share n_unscored n_zero "
        "n_misaligned auroc auroc_within auroc_length mean_delta_low mean_delta_high auroc_low "
        "auroc_high teacher_accuracy teacher_length"
    ),
    "metrics": "teacher context question metric control value low high n_problems note",
    "findings": "finding severity teacher context metric value low high text advice examples control",
    "profile": "teacher context position n_tokens n_rollouts mean_delta p10 median p90 ess_fraction",
    "breakdown": (
        "teacher context group n_tokens token_share signal_share mean_delta low high mean_delta_right "
        "mean_delta_wrong mean_of_rollouts"
    ),
    "pushed_tokens": "teacher context direction text count sum_delta mean_delta rollout position example",
    "advantage_weights": "rollout position z weight",
    "branches": (
        "rollout position teacher context forced_id reward finish n_tokens text forced_text right purpose "
        "reason differs_at_turn"
    ),
}
MANUAL = (Path(__file__).parents[1] / "docs" / "api.md").read_text(encoding="utf-8")


def arguments(function):
    """As they are declared, without types."""
    signature = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"]
    return str(signature.replace(parameters=bare, return_annotation=signature.empty))[1:-1]


def test_the_exported_names():
    assert sorted(tw.__all__) == sorted([*FUNCTIONS, *CLASSES])
    assert [name for name in tw.__all__ if not re.search(rf"`tw\.{name}\b", MANUAL)] == []


def test_the_arguments_and_their_defaults():
    assert {name: arguments(getattr(tw, name)) for name in FUNCTIONS} == FUNCTIONS
    public = [name for name in dir(tw.Run) if not name.startswith("_")]
    assert {name: arguments(getattr(tw.Run, name)) for name in public if name != "provenance"} == METHODS
    assert "provenance" in public
    assert {
        name: arguments(getattr(tw.Session, name)) for name in dir(tw.Session) if name[0] != "_"
    } == SESSION
    assert [f.name for f in dataclasses.fields(tw.Problem)] == [
        "messages",
        "answer",
        "solution",
        "metadata",
        "tools",
        "images",
        "image_columns",
    ]


def test_the_logger():
    assert arguments(tw.Logger) == (
        "folder, *, tokenizer=None, every=10, rollouts=32, top_logprobs=20, temperature=None, top_p=None, "
        "seed=0, rank=None, max_gb=10, strict=False"
    )
    assert arguments(tw.Logger.add) == "step, token_ids, student_logprobs, teacher_logprobs=None, **more"
    assert (arguments(tw.Logger.wants), arguments(tw.Logger.attach)) == ("step", "trainer")


def test_the_fields_of_a_loss():
    assert arguments(tw.Loss) == (
        "kind='divergence', *, beta=1.0, top_k=None, top_of='student', tail='bucket', temperature=1.0, "
        "cap=None, floor=None, entry_cap=None, discount=0.0, mean='token'"
    )


def test_the_commands_and_their_flags():
    found = {
        name: sorted(
            flag for p in command.params for flag in (*p.opts, *p.secondary_opts) if flag.startswith("-")
        )
        for name, command in typer.main.get_command(app).commands.items()
    }
    assert found == {name: sorted(flags.split()) for name, flags in FLAGS.items()}
    assert set(" ".join(FLAGS.values()).split()) <= set(re.findall(r"--[a-z-]+", MANUAL))


@pytest.mark.parametrize("table", COLUMNS)
def test_the_columns(table):
    run = tw.sample().where("problem < 2")
    made = (
        getattr(run, table)()
        if table in METHODS
        else getattr(tw, table)([run, run] if table == "compare" else run)
    )
    assert list(made) == COLUMNS[table].split()
