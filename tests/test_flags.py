"""A message names flags in the shell, and arguments in Python."""

import dataclasses
import re

import pytest

import tokenwin as tw
from tests.cli.in_process import run_command
from tokenwin.errors import warn
from tokenwin.scoring.options import Options


def test_one_mistake_in_the_shell_and_then_in_python(capsys):
    assert "--max-new-tokens must be" in run_command(capsys, "score", "--max-new-tokens", 0).stderr
    with pytest.raises(tw.InputError, match=r"^max_new_tokens= must be"):
        tw.score(max_new_tokens=0)


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("Give --top-logprobs 20.", "Give top_logprobs=20."),
        ("Set --teacher-thinking off, or --overwrite.", 'Set teacher_thinking="off", or overwrite=True.'),
        ("Choose --output on another disk.", "Choose output= on another disk."),
        ("Label it: --teacher NAME=MODEL.", 'Label it: teachers=["NAME=MODEL"].'),
        ("The student's --tokenizer isn't it.", "The student's tokenizer= isn't it."),
        (
            "Add one: tokenwin score --rollouts my run.jsonl --teacher MODEL --top-logprobs 3",
            'Add one: tw.score(rollouts="my run.jsonl", teachers=[MODEL], top_logprobs=3)',
        ),
        ("--seed must be a number, not 'a --seed'.", "seed= must be a number, not 'a --seed'."),
        ("a/--seed, --seed.jsonl, models--seed, --seeds and --enable-scale-out", None),
    ],
)
def test_errors_and_warnings_in_python(written, read):
    assert str(tw.InputError(written)) == (read or written)
    with pytest.warns(tw.TokenwinWarning, match=f"^{re.escape(read or written)}$"):
        warn(written)


def test_every_option_of_score_is_known():
    """A new option needs its name in flags.py."""
    for name in (option.name for option in dataclasses.fields(Options)):
        assert str(tw.InputError(f"--{name.replace('_', '-')}")) in (f"{name}=", f"{name}=True")
