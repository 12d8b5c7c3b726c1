"""A terminal shows control characters and does not obey them."""

from tokenwin.text.literal import literal


def test_controls_are_spelled_out_and_ordinary_text_is_kept():
    assert literal("\x1b[2J\r\x9b\u202e") == r"\x1b[2J\x0d\x9b\u202e"
    assert literal("é\t🙂\n<b>") == "é\t🙂\n<b>"
