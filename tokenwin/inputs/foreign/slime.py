"""slime's debug dumps (`--save-debug-rollout-data`), upstream's and Open-On-Policy-Distillation's."""

import pickle
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from tokenwin import files
from tokenwin.errors import InputError, count, gist
from tokenwin.inputs.foreign import cells
from tokenwin.inputs.foreign.importer import NO_VALUES, Importer, tool_list, wrong_length
from tokenwin.inputs.foreign.logged_prompt import Asked, from_text
from tokenwin.inputs.foreign.openai_messages import normalised
from tokenwin.inputs.foreign.torch_file import TorchFile
from tokenwin.inputs.media import not_text
from tokenwin.run.records import Prompt, Score, integers, logprobs
from tokenwin.text.arrays import Ints, Mask
from tokenwin.text.segments import RESPONSE, STOP, TOOL

NAME = "slime"

_READ = (
    *("tokens", "response_length", "prompt", "response", "label", "loss_mask", "status", "metadata"),
    *("rollout_log_probs", "teacher_log_probs", "teacher_logprob_mask", "weight_versions"),
    *("group_index", "index", "remove_sample", "apply_chat_template_kwargs"),
)
_GRADES = ("score", "reward", "accuracy", "acc")
# What the unpickler, and numpy after it, may raise on a value of the wrong kind.
_DAMAGE = (
    *(pickle.UnpicklingError, zipfile.BadZipFile, zlib.error, ValueError, TypeError, LookupError),
    *(AttributeError, OverflowError, EOFError, RuntimeError, MemoryError),
)


def read(path: Path, importer: Importer) -> None:
    where = str(path)
    with files.reading(path) as file:
        try:
            dump = TorchFile(file, path)
            content = dump.outer(dump.content)
            samples = dump.outer(content.get("samples")) if isinstance(content, dict) else None
            if not isinstance(samples, list):
                raise InputError(
                    f"{path} comes from torch.save, but is no dump of slime's rollouts: it has no list "
                    "'samples'. Name a file of --save-debug-rollout-data."
                )
            if dump.unknown:
                more = " and more" if len(dump.unknown) > 5 else ""
                importer.note(
                    f"It names {', '.join(dump.unknown[:5])}{more}. "
                    "Nothing in a dump is imported or run, so such values are replaced by their names."
                )
            step = cells.step(dump.plain(content.get("rollout_id")), where)
            for number, sample in enumerate(samples):
                where = f"{path}, sample {number}"
                _add(dump, dump.outer(sample), where, path, step, importer)
        except InputError:
            raise
        except _DAMAGE as error:
            raise InputError(
                f"Cannot read {where} as a dump of slime's rollouts: {gist(error)}. "
                "If it was cut short, copy it again."
            ) from error


def _add(dump: TorchFile, raw: Any, where: str, path: Path, step: int | None, importer: Importer) -> None:
    if not isinstance(raw, dict) or not {"tokens", "response_length"} <= raw.keys():
        raise ValueError("it is not a dict with 'tokens' and 'response_length'")
    media = dump.outer(raw.get("multimodal_inputs"))
    if isinstance(media, dict) and any(value not in (None, []) for value in media.values()):
        raise not_text("images or video (multimodal_inputs)", where)
    sample = {name: dump.plain(raw.get(name)) for name in _READ}
    prompt_ids, ids, written = _tokens(sample)
    finish = cells.finish(sample["status"])
    segment = np.where(written, RESPONSE, TOOL)
    if finish == "stop" and written[-1:].any():
        segment[-1] = STOP

    metadata = sample["metadata"] if isinstance(sample["metadata"], dict) else {}
    source = cells.source(metadata)
    if path.name.startswith("eval_") or "_eval_" in path.name:
        source = f"eval {source}" if source else "eval"
    metadata |= {
        name: sample[name]
        for name in ("index", "group_index")
        if sample[name] is not None and name not in metadata
    }
    if finish is None and sample["status"] is not None:
        metadata["status"] = sample["status"]
        importer.note("Samples that are neither completed nor truncated are kept, with no finish.", where)
    if sample["remove_sample"]:
        metadata["remove_sample"] = True
        importer.note("Samples that the trainer ignores (remove_sample) are kept, and counted.", where)
    if sample["apply_chat_template_kwargs"]:
        importer.facts["chat_template_kwargs"] = sample["apply_chat_template_kwargs"]

    prompt, reward = sample["prompt"] or [], dump.outer(raw.get("reward"))
    asked = from_text(prompt, as_sent=True) if isinstance(prompt, str) else Asked(normalised(prompt, where))
    student = _score(sample["rollout_log_probs"], written, source="sampler")
    student.prompts = [Prompt(ids=prompt_ids, text=asked.logged)]
    student.weight_version = ", ".join(dict.fromkeys(map(str, sample["weight_versions"] or ()))) or None
    teacher = _teacher(dump, reward, sample, ids, written)
    for who, score in (("student's", student), ("teacher's", teacher)):
        if score and score.logprob is None and score.reason != NO_VALUES:
            importer.note(f"The {who} values are left out where they do not fit the response.", where)
    group: object = None if prompt else prompt_ids.tobytes()
    if sample["group_index"] is not None:
        group = path, sample["group_index"]
    importer.add(
        asked,
        metadata | _reward_parts(dump, reward),
        group=group,
        # A templated prompt has its tools in the system message already.
        tools=tool_list(metadata.get("tools"), where) if asked.known == "exact" else None,
        **_grade(dump, reward, where),
        step=step,
        source=source,
        answer=cells.label(sample["label"]),
        solution=cells.label(metadata.get("reference_solution") or metadata.get("solution")),
        finish=finish,
        origin="ids",
        response=cells.text(sample["response"] or "", "response", where),
        ids=ids,
        segment=segment,
        sampler_logprob=student.logprob,
        scores=[student, teacher] if teacher else [student],
    )


def _tokens(sample: dict[str, Any]) -> tuple[Ints, Ints, Mask]:
    """The prompt's ids, the response's, and which of those the model wrote."""
    tokens, n = integers("tokens", sample["tokens"], np.int32), sample["response_length"]
    if not 0 <= n <= len(tokens):
        raise ValueError(f"its response_length is {n}, of {count(len(tokens), 'token')}")
    written = np.ones(n, bool) if sample["loss_mask"] is None else np.asarray(sample["loss_mask"], float) != 0
    if written.shape != (n,):
        raise ValueError(f"its loss_mask has {count(written.size, 'value')} for {count(n, 'token')}")
    return tokens[: len(tokens) - n], tokens[len(tokens) - n :], written


def _score(values: Any, written: Mask, **fields: Any) -> Score:
    if values is None:
        return Score(reason=NO_VALUES, **fields)
    if len(values) != len(written):
        return Score(reason=wrong_length(len(values), len(written)), **fields)
    # slime fills a tool's tokens with 0.0, which would read as certainty.
    return Score(logprob=np.where(written, logprobs(values), np.nan), **fields)


def _teacher(dump: TorchFile, reward: Any, sample: dict[str, Any], ids: Ints, written: Mask) -> Score | None:
    """The server's reply comes before `teacher_log_probs`, since only it has ids to check."""
    reward = reward if isinstance(reward, dict) else {}
    # The fork may give its teacher another prompt, and does not record which.
    upstream = "meta_info" in reward
    fields: dict[str, Any] = {"teacher": "teacher", "source": "import"}
    fields["context"] = "same_as_student" if upstream else "unknown"
    entries: Any = reward if upstream else dump.outer(reward.get("teacher_output"))
    for key in ("meta_info", "input_token_logprobs"):
        entries = dump.outer(entries.get(key)) if isinstance(entries, dict) else None
    if entries is None:
        if sample["teacher_log_probs"] is None:
            return None
        if (mask := sample["teacher_logprob_mask"]) is not None and len(mask) == len(written):
            written = written & (np.asarray(mask) != 0)
        return _score(sample["teacher_log_probs"], written, **fields)
    entries = entries[max(len(entries) - len(ids), 0) :]
    if [entry[1] for entry in entries] != ids.tolist():
        return Score(reason="the teacher's reply holds other ids than the response", **fields)
    return _score(dump.plain([entry[0] for entry in entries]), written, **fields)


def _grade(dump: TorchFile, reward: Any, where: str) -> dict[str, Any]:
    if not isinstance(reward, dict):
        return {"reward": cells.reward(dump.plain(reward), where)}
    for key in _GRADES:
        if reward.get(key) is not None:
            value = cells.reward(dump.plain(reward[key]), where)
            return {"reward": value, "reward_reason": f"the dump's reward.{key}"}
    return {"reward_reason": f"the dump's reward holds none of {', '.join(_GRADES)}"}


def _reward_parts(dump: TorchFile, reward: Any) -> dict[str, Any]:
    """A grader's single values, without the lists of a teacher's reply."""
    parts = {str(key): dump.outer(value) for key, value in reward.items()} if isinstance(reward, dict) else {}
    single = {key: value for key, value in parts.items() if isinstance(value, str | int | float)}
    return {"reward": dump.plain(single)} if single else {}
