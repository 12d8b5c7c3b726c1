"""What the readers of other tools' rollouts share: numbering, provenance, and one warning per flaw."""

import re
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from tokenwin.errors import InputError, count, warn
from tokenwin.inputs.foreign.logged_prompt import Asked
from tokenwin.inputs.tables.spelled import listed
from tokenwin.run.records import NOT_SCORED, Prompt, Rollout, Score, json_text
from tokenwin.text.formats import is_only_opening, without_empty_thinking
from tokenwin.text.messages import Message, MessageDict
from tokenwin.text.transcript import rendered
from tokenwin.version import __version__

NO_VALUES = "the file holds no values"

_KNOWN = ("question", "rebuilt", "exact")  # a file is as good as its worst prompt
_TOOL_TURN = re.compile(r"\nuser\n(?=<tool_response>)")
_AFTER_TOOLS = re.compile(r"</tool_response>(?:\nassistant(?:\n|\Z)|\s*\Z)")


class Importer:
    """Gathers the rollouts of a file, or of a folder of steps."""

    def __init__(self, path: Path, *, use_groups: bool = True) -> None:
        self.path = path
        self.records: list[Rollout] = []
        self.facts: dict[str, Any] = {}  # for the provenance
        self._use_groups = use_groups  # a trainer's ids for groups mean nothing from step to step
        self._problems: dict[object, int] = {}
        self._samples: Counter[int] = Counter()
        self._known: set[str] = set()
        self._thinking_off = 0
        self._notes: dict[str, tuple[str, int]] = {}

    def note(self, what: str, where: str = "") -> None:
        """Warned of once, at the end, with how often and where first."""
        first, times = self._notes.get(what, (where, 0))
        self._notes[what] = first, times + 1

    def add(
        self,
        asked: Asked,
        metadata: dict[str, Any],
        *,
        group: object = None,
        tools: Any = None,
        **fields: Any,
    ) -> None:
        messages, tools = json_text(asked.messages), json_text(tools) if tools else None
        key: object
        if group is not None and (self._use_groups or not asked.messages):
            key = group, messages, tools
        elif asked.messages:
            key = messages, tools
        else:
            key = object()  # nothing ties it to another rollout
        problem = self._problems.setdefault(key, len(self._problems))
        if asked.opening.strip() and not is_only_opening(asked.opening) and not asked.thinking_off:
            metadata = metadata | {"prefill": asked.opening}
            self.note("Prompts that begin the model's reply keep that text in the metadata, as 'prefill'.")
        if asked.logged is not None:
            fields.setdefault("scores", [Score(reason=NOT_SCORED, prompts=[Prompt(text=asked.logged)])])
        fields.setdefault("origin", "text")
        fields.setdefault("segment", np.zeros(0, np.int8))
        self.records.append(
            Rollout(
                rollout=len(self.records),
                problem=problem,
                sample=self._samples[problem],
                messages=messages,
                tools=tools,
                metadata=json_text(metadata),
                **fields,
            )
        )
        self._samples[problem] += 1
        self._known.add(asked.known)
        self._thinking_off += asked.thinking_off

    def add_chat(
        self, asked: Asked, replies: list[MessageDict], metadata: dict[str, Any], where: str, **fields: Any
    ) -> None:
        """`replies` starts with a message of the model."""
        end = max(i for i, message in enumerate(replies, start=1) if message["role"] == "assistant")
        if replies[end:]:
            metadata = metadata | {"trailing_messages": replies[end:]}
            self.note(
                "Messages after the model's last are left out of the rollout, and kept in the metadata as "
                "'trailing_messages'.",
                where,
            )
        if asked.logged is not None:  # the rendered prompt will take its place in the student's score
            metadata = metadata | {"logged_prompt": asked.logged}
        finished = fields.get("finish") == "stop"
        fields.setdefault("response", rendered([*map(Message.of, replies[:end])], finished=finished))
        self.add(asked, metadata, transcript=json_text(replies[:end]), **fields)

    def add_decoded(
        self, asked: Asked, output: str, metadata: dict[str, Any], where: str, **fields: Any
    ) -> None:
        """An output that was decoded without special tokens, where tools' turns have left their roles."""
        first, *others = _TOOL_TURN.split(output)
        if not others:
            return self.add(asked, metadata, response=output, **fields)
        replies = [{"role": "assistant", "content": first}]
        for stretch in others:
            results, *after = _AFTER_TOOLS.split(stretch.removeprefix("<tool_response>"), maxsplit=1)
            for result in results.split("</tool_response>\n<tool_response>"):
                replies.append({"role": "tool", "content": result.removeprefix("\n").removesuffix("\n")})
            reply = "".join(after)
            if asked.thinking_off:  # the template wrote it
                reply = without_empty_thinking(reply)
            if reply:
                replies.append({"role": "assistant", "content": reply})
        return self.add_chat(asked, replies, metadata, where, response=output, **fields)

    def finish(self, format_name: str, tokenizer: str | None) -> list[Rollout]:
        if not self.records:
            raise InputError(f"{self.path} holds no rollouts.")
        imported = {"format": format_name, "file": self.path.name, "tokenizer": tokenizer}
        imported["prompts"] = min(self._known, key=_KNOWN.index)
        if self._thinking_off == len(self.records):
            self.facts.setdefault("chat_template_kwargs", {"enable_thinking": False})
        elif self._thinking_off:
            self.note("Only some prompts turn thinking off, so that setting is not kept.")
        provenance = provenance_of(imported | self.facts)
        for record in self.records:
            record.provenance = provenance
        for what, (first, times) in self._notes.items():
            place = first.removeprefix(f"{self.path}, ")
            more = f" and {count(times - 1, 'other')}" if times > 1 else ""
            warn(f"{self.path}: {what}" + (f" See {place}{more}." if first else ""))
        return self.records


def tool_list(value: Any, where: str) -> list[Any] | None:
    tools = listed(value)
    if tools and not isinstance(tools, list):
        raise InputError(f"{where} has tools that are not a list. Mend or remove it.")
    return tools or None


def wrong_length(n_values: int, n_tokens: int) -> str:
    """The reason why a score is missing, as a list is never cut or padded to fit."""
    return f"the file holds {count(n_values, 'value')} for {count(n_tokens, 'token')}"


def provenance_of(imported: dict[str, Any], **more: Any) -> str:
    return json_text({"tokenwin": __version__, "imported": imported, **more})
