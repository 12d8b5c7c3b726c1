"""The final answer is the last box outside thinking, else the last answer with another marker."""

import pytest

from tokenwin.text.answers import final_answer
from tokenwin.text.formats import opens_thinking, thinking


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        (r"\boxed{\frac{1}{2}}", r"\frac{1}{2}"),
        (r"\boxed{\left\{ 1 \right.}", r"\left\{ 1 \right."),
        (r"\boxed{a \\}", r"a \\"),
        (r"} \fbox {3}", "3"),
        (r"\boxed{1} and then \boxed{2", "1"),
        (r"\boxed{1} goes in \boxed{ }", "1"),
        (r"<think>a</think>\boxed{1}<think>\boxed{2}</think>", "1"),
        ("\\boxed{1}\nAnswer: 2", "1"),
        ("**Final Answer:** 12**\r\nBye", "12"),
        ("ANSWER:\n\n5", "5"),
        ("Answer: 5\n**Answer:**", "5"),
        ("Give your answer: then stop", None),
        ("<answer>\n7\n</answer>", "7"),
        ("#### Step 1\nAdd.\n#### 18", "18"),
        ("So the answer is (C). Plants use it.", "(C)"),
        ("Check that the answer is correct.", None),
        ("", None),
    ],
)
def test_final_answer(response, expected):
    data = response.encode()
    span = final_answer(data, thinking(data))
    assert (span and data[slice(*span)].decode()) == expected


def test_only_a_first_closing_tag_can_close_the_prompts_thinking():
    assert thinking(b"a</think>b</think>") == [(0, 9)]


def test_a_prompt_opens_thinking_only_if_it_ends_with_the_tag():
    assert opens_thinking("assistant\n<think>\n")
    assert not opens_thinking("assistant\n<think>\n\n</think>\n\n")
