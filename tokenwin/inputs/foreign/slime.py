"""slime's debug dumps of rollouts and of training data, upstream's and Open-On-Policy-Distillation's."""

import pickle
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from tokenwin import files
from tokenwin.errors import InputError, count, gist
from tokenwin.inputs.foreign import slime_top, slime_training
from tokenwin.inputs.foreign.importer import NO_VALUES, Importer, response_text, wrong_length
from tokenwin.inputs.foreign.torch_file import PickledImage, TorchFile
from tokenwin.inputs.images.preparing import listed
from tokenwin.inputs.rows import outcome
from tokenwin.inputs.rows.asked import Asked
from tokenwin.inputs.rows.row import Row, not_text
from tokenwin.run.numbers import integers, logprobs
from tokenwin.run.records import Prompt, Score
from tokenwin.run.top_tokens import Top
from tokenwin.text.arrays import Ints, Mask
from tokenwin.text.segments import RESPONSE, STOP, TOOL

NAME = "slime"

_READ = (
    *("tokens", "response_length", "prompt", "response", "label", "loss_mask", "status", "metadata"),
    *("rollout_log_probs", "teacher_log_probs", "teacher_logprob_mask", "weight_versions"),
    *("group_index", "index", "remove_sample", "apply_chat_template_kwargs", "log_probs"),
)
# What the unpickler, and numpy after it, may raise on a value of the wrong kind.
_DAMAGE = (
    *(pickle.UnpicklingError, zipfile.BadZipFile, zlib.error, ValueError, TypeError, LookupError),
    *(AttributeError, OverflowError, EOFError, RuntimeError, MemoryError),
)


def read(paths: list[Path], importer: Importer) -> None:
    seen: set[tuple[int, int]] = set()
    for path in paths:
        _read_file(path, importer, seen, is_alone=len(paths) == 1)


def _read_file(path: Path, importer: Importer, seen: set[tuple[int, int]], *, is_alone: bool) -> None:
    """Where each rank writes a file, several hold the same sample: `seen` has their steps and indices."""
    where = str(path)
    with files.reading(path) as file:
        try:
            dump = TorchFile(file, path)
            content = dump.outer(dump.content)
            content = content if isinstance(content, dict) else {}
            samples = dump.outer(content.get("samples"))
            if of_rank := isinstance(data := dump.outer(content.get("rollout_data")), dict):
                if not is_alone and data.get("advantages") is None and data.get("log_probs") is None:
                    importer.notes.add(
                        "Files of earlier pipeline stages are left out, since only the last stage has "
                        "log-probs.",
                        str(path),
                    )
                    return
                columns = {name: dump.outer(data.get(name)) for name in slime_training.COLUMNS}
                of_batch = {name: dump.plain(data.get(name)) for name in slime_training.OF_BATCH}
                samples = slime_training.samples_of(columns | of_batch)
            if not isinstance(samples, list):
                raise InputError(
                    f"{path} comes from torch.save, but is not a dump of slime's rollouts: it has no list "
                    "'samples'. Name a file that slime wrote with --save-debug-rollout-data or "
                    "--save-debug-train-data."
                )
            if dump.unknown:
                more = " and more" if len(dump.unknown) > 5 else ""
                importer.notes.add(
                    f"The dump refers to the Python objects {', '.join(dump.unknown[:5])}{more}. Nothing in "
                    "a dump is imported or run, so such values are replaced by their names."
                )
            step = dump.plain(content.get("rollout_id"))
            for number, sample in enumerate(samples):
                where = f"{path}, sample {number}"
                sample = dump.outer(sample)
                if isinstance(sample, dict) and "response_lengths" in sample:
                    sample = slime_training.as_in_rollouts(sample)
                if of_rank and isinstance(index := dump.plain(sample.get("index")), int):
                    if (step, index) in seen:
                        continue
                    seen.add((step, index))
                _add(dump, sample, where, path, step, importer)
        except InputError:
            raise
        except _DAMAGE as error:
            raise InputError(
                f"Cannot read {where} as a dump of slime's rollouts: {gist(error)}. "
                "If it was cut short, copy it again."
            ) from error


def _add(dump: TorchFile, raw: Any, where: str, path: Path, step: Any, importer: Importer) -> None:
    if not isinstance(raw, dict) or not {"tokens", "response_length"} <= raw.keys():
        raise ValueError("it is not a dict with 'tokens' and 'response_length'")
    sample = {name: dump.plain(raw.get(name)) for name in _READ}
    prompt_ids, ids, written = _tokens(sample)
    reward = dump.outer(raw.get("reward"))
    metadata = sample["metadata"] if isinstance(sample["metadata"], dict) else {}
    values = {"prompt": sample["prompt"], "response": sample["response"] or "", "answer": sample["label"]}
    values |= {"step": step, "reward": _single_values(dump, reward), "metadata": metadata}
    if images := _images(dump, raw, where):
        values["images"] = images
    row = Row(where, values, importer.notes, path)
    row.drop("prompt", "answer", "reward")
    if (earlier := _written_earlier(sample["rollout_log_probs"], written)).any():
        row.note("Tokens that are masked out of the loss but have log-probs are counted as the model's own.")
    written |= earlier
    finish = outcome.finish(sample["status"], row)
    segment = np.where(written, RESPONSE, TOOL)
    if finish == "stop" and written[-1:].any():
        segment[-1] = STOP

    source = outcome.source(row.holding(metadata))
    if path.name.startswith("eval_") or "_eval_" in path.name:
        source = f"eval {source}" if source else "eval"
    more = {name: sample[name] for name in ("index", "group_index") if sample[name] is not None}
    more = {name: value for name, value in more.items() if name not in metadata}
    if isinstance(reward, dict) and values["reward"]:
        more["reward"] = values["reward"]
    if finish is None and sample["status"] is not None:
        more["status"] = sample["status"]
    if sample["remove_sample"]:
        more["remove_sample"] = True
        row.note("Samples that the trainer ignores (remove_sample) are kept, and counted.")
    if sample["apply_chat_template_kwargs"]:
        importer.facts["chat_template_kwargs"] = sample["apply_chat_template_kwargs"]
    if raw.get("rollout_top_p_token_ids") is not None:
        importer.facts["top_p_truncated"] = True

    asked = importer.columns.asked(row, as_sent=True) if sample["prompt"] else Asked()
    student = sampler = _score(sample["rollout_log_probs"], written, source="sampler")
    if sample["log_probs"] is not None:
        trainers = _score(sample["log_probs"], written, source="import")
        student = sampler if trainers.logprob is None and sampler.logprob is not None else trainers
    top = None if student.logprob is None else slime_top.students_list(dump, raw, written)
    student = slime_top.with_list(student, top, None, ids)
    student.prompts = [Prompt(ids=prompt_ids, text=asked.logged)]
    student.weight_version = ", ".join(dict.fromkeys(map(str, sample["weight_versions"] or ()))) or None
    teacher = _teacher(dump, reward, sample, ids, written, top)
    for who, score in (("student's", student), ("teacher's", teacher)):
        if score and score.logprob is None and score.reason != NO_VALUES:
            row.note(f"The {who} values are left out where they do not fit the response.")
    group: object = None if sample["prompt"] else prompt_ids.tobytes()
    if sample["group_index"] is not None:
        group = path, sample["group_index"]
    importer.add(
        row,
        asked,
        group=group,
        metadata=more,
        source=source,
        finish=finish,
        origin="ids",
        response=response_text(row, "response"),
        ids=ids,
        segment=segment,
        sampler_logprob=sampler.logprob,
        scores=[student, teacher] if teacher else [student],
        **_trainers_values(dump, raw, written),
    )


def _images(dump: TorchFile, raw: dict[str, Any], where: str) -> list[Any]:
    media = dump.plain(raw.get("multimodal_inputs"))
    media = (
        {name: held for name, held in media.items() if held is not None} if isinstance(media, dict) else {}
    )
    images = listed(media.pop("images", None))
    if other := next((name for name, held in media.items() if not isinstance(held, list) or held), None):
        raise not_text(f"{other} (multimodal_inputs)", where)
    if not any(isinstance(image, PickledImage) for image in images):
        return images
    from tokenwin.inputs.images.pixels import unpickled

    return [unpickled(dump.plain(i.state)) if isinstance(i, PickledImage) else i for i in images]


def _trainers_values(dump: TorchFile, raw: dict[str, Any], written: Mask) -> dict[str, Any]:
    found = {name: dump.outer(raw.get(name)) for name in slime_training.VALUES}
    found = {name: v for name, v in found.items() if isinstance(v, np.ndarray) and v.shape == written.shape}
    if not found:
        return {}
    return {"value_names": list(found), "values": np.where(written, [*found.values()], np.nan).ravel()}


def _tokens(sample: dict[str, Any]) -> tuple[Ints, Ints, Mask]:
    """The prompt's ids, the response's, and which of those the model wrote."""
    tokens, n = integers("tokens", sample["tokens"], np.int32), sample["response_length"]
    if not 0 <= n <= len(tokens):
        raise ValueError(f"its response_length is {n}, of {count(len(tokens), 'token')}")
    written = np.ones(n, bool) if sample["loss_mask"] is None else np.asarray(sample["loss_mask"], float) != 0
    if written.shape != (n,):
        raise ValueError(f"its loss_mask has {count(written.size, 'value')} for {count(n, 'token')}")
    return tokens[: len(tokens) - n], tokens[len(tokens) - n :], written


def _written_earlier(values: Any, written: Mask) -> Mask:
    """With partial rollouts, older weights' tokens are masked too. Only a tool's have log-probs of exactly 0.

    A token that the model was sure of has that as well, so zeros among its earlier tokens are its own unless
    they run far longer than any among its later ones.
    """
    if values is None or len(values) != len(written):
        return np.zeros(len(written), bool)
    zero = np.nan_to_num(logprobs(values), nan=0) == 0
    if written[:1].all() and not (zero & ~written).any():  # no masked start, and no sign of that convention
        return np.zeros(len(written), bool)
    own: Mask = ~written & ~zero
    longest = max((stop - start for start, stop in _stretches(written & zero)), default=0)
    for start, stop in _stretches(~written & zero):
        own[start:stop] = start and own[start - 1] and stop - start <= 1 + 2 * longest
    return own


def _stretches(where: Mask) -> list[list[int]]:
    return list(np.flatnonzero(np.diff(where, prepend=False, append=False)).reshape(-1, 2).tolist())


def _score(values: Any, written: Mask, **fields: Any) -> Score:
    if values is None:
        return Score(reason=NO_VALUES, **fields)
    if len(values) != len(written):
        return Score(reason=wrong_length(len(values), len(written)), **fields)
    # slime fills a tool's tokens with 0.0, which would read as certainty.
    return Score(logprob=np.where(written, logprobs(values), np.nan), **fields)


def _teacher(
    dump: TorchFile, reward: Any, sample: dict[str, Any], ids: Ints, written: Mask, students: Top | None
) -> Score | None:
    """The server's reply comes before `teacher_log_probs`, since only it has ids to check."""
    reward = reward if isinstance(reward, dict) else {}
    # The fork may give its teacher another prompt, and does not record which.
    upstream = "meta_info" in reward
    fields: dict[str, Any] = {"teacher": "teacher", "source": "import"}
    fields["context"] = "same_as_student" if upstream else "unknown"
    reply = reward if upstream else dump.outer(reward.get("teacher_output"))
    meta_info = dump.outer(reply.get("meta_info")) if isinstance(reply, dict) else None
    entries = dump.outer(meta_info.get("input_token_logprobs")) if isinstance(meta_info, dict) else None
    if entries is None:
        if sample["teacher_log_probs"] is None:
            return None
        if (mask := sample["teacher_logprob_mask"]) is not None and len(mask) == len(written):
            written = written & (np.asarray(mask) != 0)
        return _score(sample["teacher_log_probs"], written, **fields)
    entries = entries[max(len(entries) - len(ids), 0) :]
    if [entry[1] for entry in entries] != ids.tolist():
        return Score(reason="the teacher's reply holds other ids than the response", **fields)
    score = _score(dump.plain([entry[0] for entry in entries]), written, **fields)
    return slime_top.with_list(score, slime_top.teachers_list(dump, meta_info, written), students, ids)


def _single_values(dump: TorchFile, reward: Any) -> Any:
    """A reward, or a grader's object without the lists of a teacher's reply."""
    if isinstance(reward, dict):
        parts = {str(key): dump.outer(value) for key, value in reward.items()}
        reward = {key: value for key, value in parts.items() if isinstance(value, str | int | float)}
    return dump.plain(reward)
