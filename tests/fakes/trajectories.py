"""Synthetic agent chats in OpenAI's message format."""

import json

TOOLS = [{"type": "function", "function": {"name": "mul", "parameters": {"type": "object"}}}]
# Some templates insist on these parts.
_DESCRIPTION = {"description": "Multiplies.", "parameters": {"type": "object", "properties": {}}}
DESCRIBED_TOOLS = [{"type": "function", "function": {"name": "mul", **_DESCRIPTION}}]
_LINE = "The answer is the sum of the terms.\n"


def call(a, b):
    arguments = json.dumps({"a": a, "b": b}, separators=(",", ":"))
    return {"id": "c1", "type": "function", "function": {"name": "mul", "arguments": arguments}}


def long_chat(turns, tokens, size_of):
    """A chat whose response is `tokens` long under Qwen3's template. `size_of` counts a text's tokens."""

    def turn(lines):
        return (
            f"<think>\n{_LINE * lines}Go.\n</think>\n\n"
            '<tool_call>\n{"name": "mul", "arguments": {"a":6,"b":7}}\n'
            f"</tool_call><|im_end|>\n<|im_start|>user\n<tool_response>\n{_LINE * lines}42\n</tool_response>"
            "<|im_end|>\n<|im_start|>assistant\n"
        )

    lines = (tokens // turns - size_of(turn(0))) // (2 * size_of(_LINE))
    step = [
        {
            "role": "assistant",
            "content": "",
            "reasoning_content": f"{_LINE * lines}Go.",
            "tool_calls": [call(6, 7)],
        },
        {"role": "tool", "content": f"{_LINE * lines}42"},
    ]
    rest = tokens - (turns - 1) * size_of(turn(lines)) - 1
    return [
        {"role": "user", "content": "6*7?"},
        *step * (turns - 1),
        {"role": "assistant", "content": "7" * rest},
    ]
