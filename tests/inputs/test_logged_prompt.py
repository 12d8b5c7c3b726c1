import pytest

from tests.inputs.foreign import assistant, user
from tokenwin.inputs.rows.asked import from_text

SYSTEM = {"role": "system", "content": "Be brief."}
LLAMA = "<|start_header_id|>{}<|end_header_id|>\n\n"


@pytest.mark.parametrize(
    "text",
    [
        "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nWhy?<|im_end|>\n<|im_start|>assistant\n",
        f"<|begin_of_text|>{LLAMA}Be brief.<|eot_id|>{LLAMA}Why?<|eot_id|>{LLAMA}".format(
            "system", "user", "assistant"
        ),
        "<|begin▁of▁sentence|>Be brief.<|User|>Why?<|Assistant|><think>\n".replace("|", "\uff5c"),
        "system\nBe brief.\nuser\nWhy?\nassistant\n",
        "system\n\nBe brief.user\n\nWhy?assistant\n\n",
    ],
)
def test_a_system_text_and_a_question_come_back(text):
    asked = from_text(text, as_sent=False)
    assert (asked.messages, asked.known, asked.logged) == ([SYSTEM, user("Why?")], "rebuilt", text)
    assert not asked.thinking_off


@pytest.mark.parametrize(
    ("text", "messages"),
    [
        ("<bos><start_of_turn>user\nWhy?<end_of_turn>\n<start_of_turn>model\n", [user("Why?")]),
        ("user\nWhy?\nmodel\n", [user("Why?")]),
        ("user\nA\nassistant\nB\nuser\nC\nassistant\n", [user("A"), assistant("B"), user("C")]),
        (
            "user\nSort:\nsystem\nuser\nassistant\nok\nassistant\n",
            [user("Sort:\nsystem\nuser\nassistant\nok")],
        ),
        ("user\n\nA blank line first\nassistant\n", [user("\nA blank line first")]),
    ],
)
def test_turns_come_back(text, messages):
    assert from_text(text, as_sent=True).messages == messages


@pytest.mark.parametrize("text", ["Why?", "user\nis a word", "What is <|im_start|>user\n for?", ""])
def test_a_text_with_no_roles_is_the_question(text):
    asked = from_text(text, as_sent=False)
    assert (asked.messages, asked.known, asked.logged) == ([user(text)], "question", None)
