"""Thinking, the final answer and the EOS are found token by token."""

import numpy as np
import pytest

from tokenwin.text.segments import SEGMENTS, segment_codes


def segments(tokens, stopped=False, **options):
    """The first letter of each token's segment. Bars separate the tokens."""
    pieces = [token.encode() for token in tokens.split("|")]
    lengths = np.array([len(piece) for piece in pieces], np.uint16)
    codes = segment_codes(b"".join(pieces), lengths, stopped=stopped, **options)
    return "".join(SEGMENTS[code][0] for code in codes)


@pytest.mark.parametrize(
    ("tokens", "expected"),
    [
        (r"<think>|hm|</think>|So |\boxed{|4|2|}|.", "tttrraarr"),
        (r"<think>|\boxed{|1|}|</think>|No idea", "tttttr"),
        (r"<think>|never closed |\boxed{|1|}", "ttttt"),
        (r"hm|</|think|>|Yes", "ttttr"),
        (r"\boxed{|1|}| no, |\boxed{|2|}", "rrrrrar"),
        (r"é漢 |\boxed|{7|}", "rrar"),
        (r"\boxed{|7|}| goes in |\boxed{|}", "rarrrr"),
        ("So.\n|Answer:| 7|\n|Bye", "rrarr"),
    ],
)
def test_segments(tokens, expected):
    assert segments(tokens) == expected


def test_the_eos_is_stop_even_inside_thinking_or_an_answer_line():
    assert segments("<think>|hm|<eos>", stopped=True) == "tts"
    assert segments("Answer:| 7|<eos>", stopped=True) == "ras"
    assert segments("Answer: 7\n|Answer:|<eos>", stopped=True) == "ars"
    assert segments("<eos>", stopped=True) == "s"


def test_a_prompt_may_open_the_thinking():
    assert segments(r"hm |\boxed{1}", starts_in_thinking=True) == "tt"


def test_an_empty_response_has_no_segments():
    assert len(segment_codes(b"", np.array([], np.uint16), stopped=True)) == 0
