"""What the readers of other tools' rollouts share: a row's usual fields, numbering and provenance."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from tokenwin.errors import InputError, count
from tokenwin.files import PathLike
from tokenwin.inputs.images.layouts import with_images
from tokenwin.inputs.images.preparing import LATER_IMAGE, prepared_or_unread
from tokenwin.inputs.rows import outcome
from tokenwin.inputs.rows.asked import Asked
from tokenwin.inputs.rows.columns import Columns, Keys
from tokenwin.inputs.rows.row import Notes, Row
from tokenwin.run.fields import problem_fields
from tokenwin.run.problem import Problem
from tokenwin.run.records import NOT_SCORED, Prompt, Rollout, Score, json_text
from tokenwin.text.formats import without_padding
from tokenwin.text.messages import Message
from tokenwin.text.pictures import MARKER
from tokenwin.text.prompt_text import replies_in
from tokenwin.text.transcript import rendered
from tokenwin.version import __version__

NO_VALUES = "the file holds no values"

_KNOWN = ("question", "rebuilt", "exact")  # a file is as good as its worst prompt
_PER_TOKEN = re.compile(r"log_?p|token|entrop|advantages|values|returns|mask|(?<![a-z])(?:ids|kl)\b", re.I)
_STEP_IN_NAME = re.compile(r"(?:^|(?:step|iter|iteration|rollout|completions)[-_ =]?)(\d{1,18})\.", re.I)


class Importer:
    """Gathers the rollouts of a file, a table, or a folder of steps."""

    def __init__(self, title: str, keys: Keys, *, is_folder: bool = False) -> None:
        self.title, self.columns, self.notes = title, Columns(keys, of_log=True), Notes()
        self.records: list[Rollout] = []
        self.facts: dict[str, Any] = {}  # for the provenance
        self._is_folder = is_folder
        self._problems: dict[object, int] = {}
        self._samples: Counter[int] = Counter()
        self._known: set[str] = set()
        self._thinking_off = 0
        self._has_partial_credit = False  # in a column such as accuracy, which is then no verdict

    def add(
        self, row: Row, asked: Asked, *, group: object = None, replies: Sequence[Message] = (), **fields: Any
    ) -> None:
        """`fields` are those of a `Rollout` that the format knows better than the row's usual columns."""
        verdict = outcome.verdict(row, row.find(*self.columns.keys.names("answer")))
        self._has_partial_credit |= verdict not in (None, 0, 1)
        if "reward" not in fields:
            cell = row.find(*outcome.REWARDS)
            fields["reward"] = outcome.reward(cell, row)
            if cell and not isinstance(row.parsed(cell), dict):  # whose other parts stay in the metadata
                row.drop(cell.name)
        if "finish" not in fields and (ended := row.find(*outcome.FINISHES)):
            fields["finish"] = outcome.finish(ended.value, row)
        if (step := outcome.step(row)) is None and self._is_folder and row.path:
            step = int(named[1]) if (named := _STEP_IN_NAME.search(row.path.name)) else None
        problem = self.columns.problem(row, asked)
        if "metadata" in row.values and "ids" not in fields:  # it is there whole, as well as by its parts
            problem.metadata.setdefault("metadata", row.values["metadata"])
        problem.metadata.update(fields.pop("metadata", {}))
        problem = self._with_pictures(problem, asked, replies, row)
        if unused := [name for name, value in row.values.items() if _is_per_token(str(name), value)]:
            row.note(
                f"The per-token values in {', '.join(unused)} are not used. To use them, pass them to "
                "`tw.from_arrays`."
            )
        if asked.logged is not None:
            fields.setdefault("scores", [Score(reason=NOT_SCORED, prompts=[Prompt(text=asked.logged)])])
        usual = {"step": step, "source": outcome.source(row), "feedback": outcome.feedback(row)}
        usual |= {"correct": None if verdict is None else verdict == 1, **problem_fields(problem)}
        fields = {"origin": "text", "segment": np.zeros(0, np.int8), **usual, **fields}
        # A trainer's ids for groups mean nothing from step to step.
        group = None if self._is_folder and asked.messages else group
        shown = fields.get("image_reason"), *fields.get("images", ())
        key = (group, fields["messages"], fields.get("tools"), shown) if group or asked.messages else object()
        number = self._problems.setdefault(key, len(self._problems))
        record = Rollout(rollout=len(self.records), problem=number, sample=self._samples[number], **fields)
        for prompt in (prompt for score in record.scores for prompt in score.prompts):
            prompt.images = record.images
        self.records.append(record)
        self._samples[number] += 1
        self._known.add(asked.known)
        self._thinking_off += asked.thinking_off

    def _with_pictures(self, problem: Problem, asked: Asked, replies: Sequence[Message], row: Row) -> Problem:
        problem = with_images(problem, asked.images, row, _folder_of(row.path), spool=False)
        if any(
            m.has_images or (problem.images and m.role != "assistant" and MARKER in m.text) for m in replies
        ):
            problem = replace(problem, images=[LATER_IMAGE])
        if problem.images or problem.image_columns:
            problem = prepared_or_unread(problem, self.columns.keys.images, row.note)
        return problem

    def add_chat(self, row: Row, asked: Asked, replies: list[Message], **fields: Any) -> None:
        """`replies` starts with a message of the model."""
        end = max(i for i, message in enumerate(replies, start=1) if message.role == "assistant")
        metadata = dict(fields.pop("metadata", {}))
        if replies[end:]:
            metadata["trailing_messages"] = [message.as_dict() for message in replies[end:]]
            row.note(
                "Messages after the model's last reply are left out of the rollout, and kept in the "
                "metadata as 'trailing_messages'."
            )
        if asked.logged is not None:  # the rendered prompt will take its place in the student's score
            metadata["logged_prompt"] = asked.logged
        fields.setdefault("response", rendered(replies[:end], finished=fields.get("finish") == "stop"))
        transcript = json_text([message.as_dict() for message in replies[:end]])
        self.add(row, asked, replies=replies[:end], transcript=transcript, metadata=metadata, **fields)

    def add_decoded(self, row: Row, asked: Asked, output: str, **fields: Any) -> None:
        """An output as text. Where special tokens were dropped, tools' turns have left their roles."""
        replies = replies_in(output := without_padding(output), asked.thinking_off)
        if len(replies) == 1:
            return self.add(row, asked, response=output, **fields)
        return self.add_chat(row, asked, replies, response=output, **fields)

    def finish(self, format_name: str, tokenizer: PathLike | None) -> list[Rollout]:
        if not self.records:
            raise InputError(f"{self.title} holds no rollouts.")
        self.columns.check_keys(self.title)
        imported = {
            "format": format_name,
            "file": Path(self.title).name,
            "tokenizer": tokenizer and str(tokenizer),
        }
        imported["prompts"] = min(self._known, key=_KNOWN.index)
        if self._thinking_off == len(self.records):
            self.facts.setdefault("chat_template_kwargs", {"enable_thinking": False})
        elif self._thinking_off:
            self.notes.add(
                "Only some prompts turn thinking off, so new scores use the chat template's default. To "
                "change that, give --student-thinking."
            )
        provenance = provenance_of(imported | self.facts)
        has_rewards = any(record.reward is not None for record in self.records)
        for record in self.records:
            record.provenance = provenance
            record.correct = None if self._has_partial_credit else record.correct
            if not has_rewards and record.correct is not None:
                record.reward = float(record.correct)
        if unread := [record for record in self.records if record.image_reason]:
            self.notes.add(
                f"{count(len(unread), 'rollout')} cannot be scored, because images are missing or unusable. "
                f"In rollout {unread[0].rollout}: {unread[0].image_reason}"
            )
        self.notes.warn(self.title)
        return self.records


@lru_cache(1)
def _folder_of(path: Path | None) -> Path:
    return path.parent if path else Path()


def response_text(row: Row, name: str) -> str:
    cell = row.find(name, even_empty=True)
    if cell is None or not isinstance(cell.value, str):
        raise InputError(
            f"{row.where} has no text as its {name}, but {cell and cell.value!r:.60}. Fix or remove it."
        )
    row.drop(cell.name)
    return cell.value


def wrong_length(n_values: int, n_tokens: int) -> str:
    """The reason why a score is missing, as a list is never cut or padded to fit."""
    return f"the file holds {count(n_values, 'value')} for {count(n_tokens, 'token')}"


def provenance_of(imported: dict[str, Any], **more: Any) -> str:
    return json_text({"tokenwin": __version__, "imported": imported, **more})


def _is_per_token(name: str, value: Any) -> bool:
    is_list = isinstance(value, list | dict) or (isinstance(value, str) and value.startswith("["))
    return is_list and len(value) > 1 and _PER_TOKEN.search(name) is not None
