"""Read the tool calls in a model's turn, in the syntax that its chat template writes them in."""

import ast
import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from tokenwin.errors import InputError, gist
from tokenwin.text import formats, transcript
from tokenwin.text.chat import ChatTokenizer
from tokenwin.text.messages import Message, ToolCall

_BAR = "\uff5c"
_DEEPSEEK = f"<{_BAR}tool\u2581%s{_BAR}>"
_GEMMA_QUOTE = '<|"|>'


class Untyped(str):
    """A value that its syntax writes without quotes, so that only the tool's schema tells "1" from 1."""


@dataclass(frozen=True)
class Call:
    name: str
    arguments: dict[str, Any]
    fault: str | None = None  # why it cannot be read


@dataclass(frozen=True)
class Syntax:
    block: str  # a pattern for one call or a list of them, whose one group is given to `read`
    read: Callable[[str], list[Call]]

    def calls_in(self, turn: str) -> tuple[list[Call], str]:
        """The calls, and the text from the first to the last. Calls in the thinking are ignored."""
        data = turn.encode()
        if (thoughts := formats.thinking(data)) and not data[: thoughts[0][0]].strip():
            turn = data[thoughts[0][1] :].decode()
        blocks, calls = list(re.finditer(self.block, turn, re.DOTALL)), []
        for block in blocks:
            try:
                calls += self.read(block[1])
            except (ValueError, SyntaxError, TypeError, RecursionError) as error:
                calls.append(Call("unknown", {}, gist(error)))
        return calls, turn[blocks[0].start() : blocks[-1].end()] if blocks else ""


def written_call(tokenizer: ChatTokenizer, name: str, arguments: Mapping[str, Any]) -> str:
    """As this model would write it. A template that has no calls gets JSON in <tool_call> tags."""
    message = Message("assistant", (ToolCall.of(transcript.call_of(name, arguments)),))
    ids = transcript.reply(tokenizer, message, "", finished=False)
    return tokenizer.vocabulary.spell(ids)[0].decode().strip()


def syntax_reading(written: str, call: Call) -> Syntax | None:
    """The first syntax that reads this text as that call."""
    return next((syntax for syntax in _SYNTAXES if syntax.calls_in(written)[0] == [call]), None)


@lru_cache(16)
def syntax_of(tokenizer: ChatTokenizer) -> Syntax:
    """The syntax that reads back a call which the chat template has written."""
    probe = Call("look_up", {"query": "a b"})
    written = written_call(tokenizer, probe.name, probe.arguments)
    if syntax := syntax_reading(written, probe):
        return syntax
    raise InputError(
        f"The chat template of {tokenizer.name} writes a tool call as {written!r:.200}, which tokenwin "
        "cannot read. Give --environment your own environment, whose `step` parses the calls."
    )


def typed(value: Any, schema: Mapping[str, Any]) -> Any:
    """An argument as the tool's schema wants it."""
    if not isinstance(value, Untyped):
        return value
    if schema.get("type") != "string" or (schema.get("nullable") and value in ("null", "None")):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError):
                return parse(value.strip())
    return str(value)


def _call(name: Any, arguments: Any) -> Call:
    arguments = (
        json.loads(arguments.strip() or "{}", strict=False) if isinstance(arguments, str) else arguments
    )
    if not (isinstance(name, str) and isinstance(arguments, dict)):
        raise ValueError("a call needs a name and a JSON object of arguments")
    return Call(name.strip(), arguments)


def _parts(pattern: str, text: str) -> tuple[str, ...]:
    if found := re.fullmatch(pattern, text.strip(), re.DOTALL):
        return found.groups()
    raise ValueError("it does not follow the format of a tool call")


def _json(text: str) -> list[Call]:
    found, calls = json.loads(text, strict=False), []  # not strict, as code often has bare line breaks
    for call in found if isinstance(found, list) else [found]:
        fields = call if isinstance(call, dict) else {}
        arguments = fields.get("arguments", fields.get("parameters", {}))
        calls.append(_call(fields.get("name", fields.get("tool_name")), arguments))
    return calls


def _name_then_json(pattern: str) -> Callable[[str], list[Call]]:
    return lambda text: [_call(*_parts(pattern, text))]


def _name_then_tags(pattern: str, argument: str) -> Callable[[str], list[Call]]:
    def read(text: str) -> list[Call]:
        name, rest = _parts(pattern, text)
        return [_call(name, {key: Untyped(value) for key, value in re.findall(argument, rest, re.DOTALL)})]

    return read


def _gemma(text: str) -> list[Call]:
    """JSON with bare keys, and a token for the quotation mark."""
    name, arguments = _parts(r"call:([^{]+)(\{.*\})", text)
    parts = [
        json.dumps(part) if i % 2 else re.sub(r"([{,]\s*)([^\s{}\[\],:\"]+)\s*:", r'\1"\2":', part)
        for i, part in enumerate(arguments.split(_GEMMA_QUOTE))
    ]
    return [_call(name, "".join(parts))]


def _python(text: str) -> list[Call]:
    """Parsed, and never run."""

    class JsonWords(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.AST:
            return ast.Constant(json.loads(node.id))

    calls = []
    for line in ast.parse(text.strip()).body:
        value = getattr(line, "value", None)
        for node in value.elts if isinstance(value, ast.List) else [value]:
            if not isinstance(node, ast.Call) or node.args:
                raise ValueError("write it as name(argument=value)")
            arguments = {str(k.arg): ast.literal_eval(JsonWords().visit(k.value)) for k in node.keywords}
            calls.append(_call(ast.unparse(node.func), arguments))
    return calls


_TAGGED = r"<tool_call>(.*?)(?:</tool_call>|\Z)"
_SYNTAXES = (
    Syntax(_TAGGED, _json),  # Qwen 2.5 and 3
    Syntax(  # Qwen 3.5, Qwen3-Coder, Nemotron and Seed
        r"(?:<(?:seed:)?tool_call>\s*)?<function=(.*?)(?:</function>(?:\s*</(?:seed:)?tool_call>)?|\Z)",
        _name_then_tags(r"([^>]+)>(.*)", r"<parameter=([^>]+)>\n?(.*?)\n?</parameter>"),
    ),
    Syntax(  # GLM
        _TAGGED, _name_then_tags(r"([^<]+)(.*)", r"<arg_key>(.*?)</arg_key>\s*<arg_value>(.*?)</arg_value>")
    ),
    Syntax(  # DeepSeek V3 and V3.1
        "(?:{})?{}(.*?)(?:{}(?:{})?|\\Z)".format(
            *(
                _DEEPSEEK % f"{what}\u2581{edge}"
                for what, edge in [("calls", "begin"), ("call", "begin"), ("call", "end"), ("calls", "end")]
            )
        ),
        _name_then_json(
            rf"(?:function{_DEEPSEEK % 'sep'}(?!\{{))?([\w.-]+)(?:{_DEEPSEEK % 'sep'}|\s*```json)(.*?)`*"
        ),
    ),
    Syntax(  # DeepSeek V4
        r"(?:<[^<>]*calls>\s*)?<[^<>/]*invoke name=(.*?)(?:</[^<>]*invoke>(?:\s*</[^<>]*calls>)?|\Z)",
        _name_then_tags(r'"([^"]+)">(.*)', r'parameter name="([^"]+)"[^>]*>(.*?)</[^<>]*parameter>'),
    ),
    Syntax(r"<\|tool_call>(.*?)(?:<tool_call\|>|\Z)", _gemma),
    Syntax(  # gpt-oss, which names the tool before or after the channel
        r"(?:<\|channel\|>\w+ )?to=functions\.(.*)", _name_then_json(r"([\w.-]+).*?<\|message\|>(.*)")
    ),
    Syntax(  # Mistral
        r"\[TOOL_CALLS\](.*?)(?=\[TOOL_CALLS\]|\Z)", _name_then_json(r"([\w.-]+).*?\[ARGS\](.*)")
    ),
    Syntax(r"\[TOOL_CALLS\](.*)", _json),  # older Mistral
    Syntax(r"<\|START_ACTION\|>(.*?)(?:<\|END_ACTION\|>|\Z)", _json),  # Command
    Syntax(r"<\|tool_call_start\|>(.*?)(?:<\|tool_call_end\|>|\Z)", _python),  # LFM
    Syntax(r"<function_calls>(.*?)(?:</function_calls>|\Z)", _python),  # OLMo
    Syntax(r'\A\s*(?:<\|python_tag\|>)?(\{\s*"(?:name|type)".*"(?:parameters|arguments)".*)', _json),  # Llama
)
