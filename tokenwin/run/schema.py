"""The row that both file types store for a rollout. docs/run-format.md describes it."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import msgspec
import numpy as np
import pyarrow as pa

from tokenwin.errors import InputError
from tokenwin.run import images
from tokenwin.run.numbers import finite_or_none, integers
from tokenwin.run.provenance import Provenance
from tokenwin.run.records import AMOUNTS, AT_OTHERS_TOP, Entry, Rollout, Score
from tokenwin.run.rollout_sums import PairSums, StudentSums, sums_to_store
from tokenwin.run.stored import Place, StoredRollout
from tokenwin.text.pictures import Picture

FORMAT = "tokenwin/1"

Row = dict[str, Any]
PictureOf = Callable[..., Picture]  # from its digest, width and height
_E = TypeVar("_E", bound=Entry)

_INTS, _FLOATS = pa.list_(pa.int32()), pa.list_(pa.float32())
_PROMPT = pa.struct(
    {"turn": pa.int32(), "shared": pa.int32(), "ids": _INTS, "text": pa.string(), "images": images.NAMES}
)
_NO_IMAGES = dict.fromkeys(["images", "image_columns", "image_data"])
_NO_FILE = partial(images.Album("its file").picture, images.HeldPngs())
_STUDENT_SUMS, _PAIR_SUMS = (
    pa.struct(dict.fromkeys(sums.__struct_fields__, pa.float64())) for sums in (StudentSums, PairSums)
)
_SCORE = pa.struct(
    {
        **dict.fromkeys(["teacher", "context", "source", "weight_version", "reason"], pa.string()),
        "prompts": pa.list_(_PROMPT),
        "logprob": _FLOATS,
        "logprob_zero_at": _INTS,
        **dict.fromkeys(AMOUNTS, _FLOATS),
        "entropy_exact": pa.bool_(),
        "top_ids": _INTS,
        "top_logprob": _FLOATS,
        **dict.fromkeys(AT_OTHERS_TOP, _FLOATS),
        **dict.fromkeys(["own_ids", "own_span_ends", "span_ends"], _INTS),
        "fields": pa.list_(pa.string()),
        "sums": _PAIR_SUMS,
    }
)
_TEACHER_SAMPLE = pa.struct(
    {
        **dict.fromkeys(["teacher", "context"], pa.string()),
        "sample": pa.int32(),
        "reward": pa.float64(),
        "n_tokens": pa.int32(),
        **dict.fromkeys(["finish", "reason", "text"], pa.string()),
    }
)
_BRANCH = pa.struct(
    {
        "position": pa.int32(),
        **dict.fromkeys(["teacher", "context"], pa.string()),
        "forced_id": pa.int32(),
        **dict.fromkeys(["forced_text", "purpose"], pa.string()),
        "seed": pa.int64(),
        "reward": pa.float64(),
        "n_tokens": pa.int32(),
        **dict.fromkeys(["finish", "reason"], pa.string()),
        "differs_at_turn": pa.int32(),
    }
)
_TURN = pa.struct({**dict.fromkeys(["call_start", "call_end"], pa.int32()), "failed": pa.bool_()})
_OUTLINE = pa.struct(
    {
        **dict.fromkeys(["n_tokens", "n_written", "n_turns"], pa.int32()),
        **dict.fromkeys(["has_ids", "has_texts"], pa.bool_()),
    }
)
SCHEMA = pa.schema(
    {
        **dict.fromkeys(["format", "provenance"], pa.string()),
        **dict.fromkeys(["rollout", "problem", "sample"], pa.int64()),
        "source": pa.string(),
        **dict.fromkeys(["step", "seed"], pa.int64()),
        **dict.fromkeys(["messages", "tools", "transcript", "answer", "solution", "metadata"], pa.string()),
        "images": images.NAMES,
        "image_columns": images.COLUMNS,
        "image_reason": pa.string(),
        "reward": pa.float64(),
        "reward_reason": pa.string(),
        "correct": pa.bool_(),
        **dict.fromkeys(["extracted_answer", "feedback", "finish", "limit"], pa.string()),
        "misaligned": pa.bool_(),
        **dict.fromkeys(["misaligned_reason", "origin", "response", "response_base64"], pa.string()),
        "ids": _INTS,
        "byte_len": pa.list_(pa.uint16()),
        "segment": pa.list_(pa.int8()),
        "sampler_logprob": _FLOATS,
        "sampler_logprob_zero_at": _INTS,
        "value_names": pa.list_(pa.string()),
        "values": _FLOATS,
        "piece_ids": _INTS,
        "piece_texts": pa.list_(pa.string()),
        "scores": pa.list_(_SCORE),
        "teacher_samples": pa.list_(_TEACHER_SAMPLE),
        "branches": pa.list_(_BRANCH),
        "branch_texts": pa.list_(pa.string()),
        "turns": pa.list_(_TURN),
        "pauses": _INTS,
        "sizes": _OUTLINE,
        "sums": _STUDENT_SUMS,
        "rollouts_in_file": pa.int64(),
        "image_data": images.DATA,
    }
)
_NAMES = SCHEMA.names  # which Arrow would list anew for each row


def to_row(
    record: Rollout, rollouts_in_file: int | None = None, stored_images: set[str] | None = None
) -> Row:
    """`stored_images` has the digests of those that earlier rows hold, and gains this row's."""
    row = {"format": FORMAT, **msgspec.structs.asdict(record), "rollouts_in_file": rollouts_in_file}
    row["sizes"] = msgspec.structs.asdict(record.outline)
    own, of_pairs = (None, {}) if record.step is None else sums_to_store(record)
    row["sums"] = own and msgspec.structs.asdict(own)
    row["scores"] = [_score_row(score, of_pairs.get(score.pair)) for score in record.scores]
    row["teacher_samples"] = [msgspec.structs.asdict(sample) for sample in record.teacher_samples]
    row["branches"] = [msgspec.structs.asdict(branch) for branch in record.branches]
    row["turns"] = [msgspec.structs.asdict(turn) for turn in record.turns]
    row |= _image_fields(record, set() if stored_images is None else stored_images)
    _split_zeros(row, "sampler_logprob")
    return {name: row[name] for name in _NAMES}


def _image_fields(record: Rollout, stored: set[str]) -> Row:
    if not (pictures := list(images.pictures_in(record))):
        return _NO_IMAGES
    columns = [{"name": name, "images": images.names(held)} for name, held in record.image_columns.items()]
    data = [{"digest": digest, "png": png} for digest, png in images.unstored(pictures, stored)]
    return {
        "images": images.names(record.images),
        "image_columns": columns or None,
        "image_data": data or None,
    }


def from_row(row: Any, where: str, picture_of: PictureOf = _NO_FILE) -> Rollout:
    return _converted(row, where, Rollout, picture_of)


def entry_from_row(row: Row, where: str, place: Place, picture_of: PictureOf) -> StoredRollout:
    """A rollout's entry, built from the columns of the index alone."""
    for part in (row, *(row.get("scores") or ())):
        if all(value is None for value in (part.get("sums") or {}).values()):
            part["sums"] = None  # Arrow gives a null struct as one of nulls
    entry = _converted(row | {"place": place}, where, StoredRollout, picture_of)
    entry.reward, entry.messages = finite_or_none(entry.reward), sys.intern(entry.messages)
    return entry


def _converted(row: Any, where: str, kind: type[_E], picture_of: PictureOf) -> _E:
    """Unknown fields are ignored, and absent or null ones take their default."""
    found = row.get("format") if isinstance(row, dict) else None
    if found != FORMAT:
        if isinstance(found, str) and found.startswith("tokenwin/"):
            raise InputError(
                f"{where} has the format {found}, but this version reads {FORMAT}. Upgrade tokenwin."
            )
        raise InputError(f"{where} is not a rollout of a tokenwin run: its 'format' is not {FORMAT}.")
    try:
        row = _without_nulls(row)
        _merge_zeros(row, "sampler_logprob")
        for score in row.get("scores", ()):
            _merge_zeros(score, "logprob")
        _find_pictures(row, picture_of)
        # Not strict, since pandas turns a column of whole numbers with a null into floats.
        record = msgspec.convert(row, kind, strict=False)
        _check_json_texts(record)
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        OverflowError,
        msgspec.ValidationError,
    ) as error:
        raise InputError(f"{where} is damaged: {error}. Restore the file, or remove that rollout.") from error
    record.provenance = sys.intern(record.provenance)  # the same text in every row
    return record


def _find_pictures(row: Row, picture_of: PictureOf) -> None:
    prompts = [prompt for score in row.get("scores", ()) for prompt in score.get("prompts", ())]
    for part in (row, *row.get("image_columns", ()), *prompts):
        if "images" in part:
            part["images"] = [picture_of(**name) for name in part["images"]]
    if "image_columns" in row:
        row["image_columns"] = {column["name"]: column.get("images", []) for column in row["image_columns"]}


class _Message(msgspec.Struct):
    role: str
    content: Any


_JSON_SHAPES: dict[str, Any] = {
    "metadata": dict,
    "messages": list[_Message],
    "tools": list,
    "transcript": list[_Message],
}


def _check_json_texts(record: Entry) -> None:
    """They are parsed only when used, and by then the line is no longer known."""
    try:
        Provenance.of(record.provenance)
    except (ValueError, AttributeError, RecursionError, msgspec.ValidationError) as error:
        raise ValueError(f"provenance does not hold the expected JSON ({error})") from error
    for name, shape in _JSON_SHAPES.items():
        try:
            if (text := getattr(record, name, None)) is not None:
                msgspec.json.decode(text, type=shape)
        except (msgspec.DecodeError, RecursionError) as error:
            raise ValueError(f"{name} does not hold the expected JSON ({error})") from error


def _score_row(score: Score, sums: PairSums | None) -> Row:
    row = msgspec.structs.asdict(score) | {"fields": score.fields_held()}
    row["sums"] = sums and msgspec.structs.asdict(sums)
    row["prompts"] = [
        msgspec.structs.asdict(prompt) | {"images": images.names(prompt.images)} for prompt in score.prompts
    ]
    _split_zeros(row, "logprob")
    return {field.name: row[field.name] for field in _SCORE}


def _split_zeros(row: Row, name: str) -> None:
    """JSON has no -Infinity, and a stand-in such as -9999 would poison a plain mean: list them apart."""
    row[f"{name}_zero_at"] = None
    if row[name] is not None and (zero := np.isneginf(row[name])).any():
        row[name] = np.where(zero, np.float32(np.nan), row[name])
        row[f"{name}_zero_at"] = np.flatnonzero(zero).astype(np.int32)


def _merge_zeros(row: Row, name: str) -> None:
    zero_at = f"{name}_zero_at"
    if name in row and zero_at in row:
        row[name] = np.array(row[name], np.float32)
        row[name][integers(zero_at, row[zero_at], np.int32)] = -np.inf


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_nulls(inner) for name, inner in value.items() if inner is not None}
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return [_without_nulls(inner) for inner in value]
    return value
