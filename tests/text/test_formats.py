"""Each family's marks, padding and turns. Real texts come from the family's own chat template."""

import re
from datetime import date
from pathlib import Path

import numpy as np
import pytest
from tokenizers import Tokenizer

import tokenwin
from tests.fakes.models import write_family
from tokenwin.inputs.rows.asked import from_text
from tokenwin.text import formats
from tokenwin.text.alignment import align
from tokenwin.text.chat import ChatTokenizer
from tokenwin.text.messages import Message
from tokenwin.text.prompt_text import on_day, printed_day
from tokenwin.text.tokenizer import TextTokenizer
from tokenwin.text.transcript import rendered

ANALYSIS, FINAL = "<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"
MARKS = [
    ("<think>", "</think>"),
    ("[THINK]", "[/THINK]"),
    (ANALYSIS, FINAL),
    ("<|channel>thought\n", "<channel|>"),
]
DEEPSEEK_END = "<\uff5cend▁of▁sentence\uff5c>"


def thoughts(text, **options):
    data = text.encode()
    return [data[start:end].decode() for start, end in formats.thinking(data, **options)]


@pytest.mark.parametrize(("opening", "closing"), MARKS)
def test_thinking_is_found_closed_cut_and_opened_by_the_prompt(opening, closing):
    assert thoughts(f"{opening}Hm.{closing}5") == [f"{opening}Hm.{closing}"]
    assert thoughts(f"Well. {opening}Hm") == [f"{opening}Hm"]
    assert thoughts(f"Hm.{closing}5", starts_inside=True) == [f"Hm.{closing}"]
    assert formats.opens_thinking(f"Why?{opening}") and formats.is_only_opening(opening)
    assert formats.openings(f"a{opening}b".encode()) == [(1, 1 + len(opening))]
    assert formats.closings(f"{opening}{closing}5".encode()) == [(len(opening), len(opening + closing))]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("It is 5.<|end|>", []),  # Phi's end of turn
        ("<|channel|>final<|message|>5<|end|>", []),
        ("<think>Or [/THINK] it?</think>[THINK] opens.", ["<think>Or [/THINK] it?</think>"]),
        ("[THINK]Or </think>?[/THINK]5", ["[THINK]Or </think>?[/THINK]"]),
        ("analysisWe add.assistantfinal5", ["analysisWe add.assistantfinal"]),
        ("analysis shows 5", []),
    ],
)
def test_only_a_models_own_marks_count(text, expected):
    assert thoughts(text) == expected


@pytest.mark.parametrize(
    ("padded", "bare"),
    [
        ("Blue.<|im_end|><|im_end|><|im_end|>", "Blue.<|im_end|>"),
        ("Blue.<|im_end|>\n<|endoftext|><|endoftext|>", "Blue.<|im_end|>"),
        ("Blue.<|endoftext|><|endoftext|>", "Blue.<|endoftext|>"),
        ("Blue.<|eot_id|><|finetune_right_pad_id|>", "Blue.<|eot_id|>"),
        ("Blue.<end_of_turn><eos><pad><pad>", "Blue.<end_of_turn>"),
        ("Blue.<|return|><|endoftext|>", "Blue.<|return|>"),
        ("Blue." + DEEPSEEK_END * 3, "Blue." + DEEPSEEK_END),
        ("Cut off <pad><pad>", "Cut off "),
        ("Blue.\n", "Blue.\n"),
        ("<pad>" * 40_000 + "Blue.</s>" + "<pad>" * 40_000, "<pad>" * 40_000 + "Blue.</s>"),
    ],
    ids=range(10),
)
def test_padding_is_dropped(padded, bare):
    assert formats.without_padding(padded) == bare


@pytest.mark.parametrize(
    ("template", "options", "is_off"),
    [
        ("qwen3", {"enable_thinking": False}, True),
        ("deepseek_r1_distill", {}, False),
        ("deepseekv3_v6", {}, True),
        ("llama3", {}, False),
        ("llama3_1", {}, False),
        ("llama3_2", {}, False),
        ("gemma", {}, False),
        ("gemma4", {}, False),
        ("gemma4_v10", {}, True),
        ("mistral_v3", {}, False),
        ("mistral_large_4", {}, False),
        ("gptoss", {}, False),
    ],
)
def test_a_padded_prompt_gives_back_its_messages(tmp_path, template, options, is_off):
    chat = ChatTokenizer(str(write_family(tmp_path, template)))
    turns = [("system", "Be brief."), ("user", "Why?"), ("assistant", "So."), ("user", "How?")]
    for first in (1,) if template in ("gemma", "mistral_v3") else (0, 1):
        messages = [{"role": role, "content": content} for role, content in turns[first:]]
        prompt = chat.render(messages, options)
        asked = from_text(chat._tokenizer.pad_token * 3 + prompt, as_sent=True)
        assert chat.render(asked.messages, options) == prompt
        for message in asked.messages:  # DeepSeek V3.1 puts this before a reply
            message["content"] = message["content"].removeprefix("</think>")
        assert (asked.messages, asked.logged, asked.thinking_off) == (messages, prompt, is_off)


@pytest.mark.parametrize(
    ("template", "end"),
    [
        ("qwen3", "<|im_end|>"),
        ("deepseekv3", DEEPSEEK_END),
        ("llama3_2", "<|eot_id|>"),
        ("gemma", "<end_of_turn>"),
        ("gemma3_training", "<end_of_turn>"),  # it has a {% generation %} block
        ("gemma4", "<turn|>"),
        ("mistral_medium_3_5", "</s>"),
        ("gptoss", "<|return|>"),
        ("phi3", "<|end|>"),
    ],
)
def test_a_turn_ends_alike_with_and_without_transformers(tmp_path, template, end):
    folder = write_family(tmp_path, template)
    chat = ChatTokenizer(str(folder))
    chat._tokenizer.save_pretrained(tmp_path / "saved")  # with the template in a file of its own
    tokenizers = [chat.plain, TextTokenizer(folder), TextTokenizer(tmp_path / "saved" / "tokenizer.json")]
    assert [tokenizer.end_of_turn for tokenizer in tokenizers] == [end] * 3


@pytest.mark.parametrize(
    ("student", "written", "teacher", "read"),
    [
        ("qwen3", "<think>a</think>b<|im_end|>", "gptoss", f"{ANALYSIS}a{FINAL}b<|return|>"),
        ("gptoss", f"{ANALYSIS}a{FINAL}b<|return|>", "mistral_large_4", "[THINK]a[/THINK]b</s>"),
        ("gemma4", "<|channel>thought\na<channel|>b<turn|>", "qwen3", "<think>\na</think>b<|im_end|>"),
    ],
)
def test_a_teacher_of_another_family_reads_its_own_marks(tmp_path, student, written, teacher, read):
    own, other = (ChatTokenizer(str(write_family(tmp_path, name))) for name in (student, teacher))
    ids = own.encode(written)
    aligned = align(*own.vocabulary.spell(ids), other, stopped=True)
    assert aligned.own_ids.tolist() == Tokenizer.from_file(f"{other.name}/tokenizer.json").encode(read).ids
    assert np.all(aligned.aligned) and aligned.ends[-1] == len(ids)


@pytest.mark.parametrize(
    ("content", "finished", "text"),
    [
        ("", False, "<think>\nSo"),
        ("", True, "<think>\nSo\n</think>"),
        ("4", False, "<think>\nSo\n</think>\n4"),
    ],
)
def test_a_thought_that_may_be_cut_is_shown_open(content, finished, text):
    message = Message.of({"role": "assistant", "content": content, "reasoning": "So"})
    assert rendered([message], finished=finished) == text


@pytest.mark.parametrize("template", ["llama3_2", "gptoss", "mistral_medium_3_5_v2"])
def test_a_stopped_clock_changes_nothing_but_the_day(tmp_path, template):
    chat, asked = ChatTokenizer(str(write_family(tmp_path, template))), [{"role": "user", "content": "Why?"}]
    assert chat.render(asked, on_day({}, date.today())) == chat.render(asked, {})
    assert printed_day(chat.render(asked, on_day({}, date(2031, 3, 1)))) == date(2031, 3, 1)


def test_qwens_marks_are_named_only_in_the_formats_and_the_built_in_contexts():
    package = Path(tokenwin.__file__).parent
    files = (path for path in package.rglob("*") if path.suffix in (".py", ".js", ".html", ".css"))
    naming = {
        str(path.relative_to(package)) for path in files if re.search(rb"</?\??think>", path.read_bytes())
    }
    assert naming == {"text/formats.py", "scoring/prompts/contexts.py"}
