"""The journal: finished work, appended beside the output as it arrives, so that a killed run can go on.

It is a row of frames, each with a checksum. The first holds the provenance; the others hold a rollout, a
grade or score to lay over it, an image, or a newer provenance. Only the frames' offsets stay in memory.
"""

import os
import re
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import msgspec
import numpy as np

from tokenwin.errors import InputError, TokenwinError, count, gist
from tokenwin.files import followed
from tokenwin.run.images import Album, pictures_in, unstored
from tokenwin.run.numbers import finite_or_none
from tokenwin.run.records import Rollout, Score, TeacherSample
from tokenwin.run.spool import OpenFile
from tokenwin.text.pictures import Picture
from tokenwin.text.segments import with_answer

MAGIC = b"tokenwin journal 1\n"
_FRAME = struct.Struct("<qII")  # rollout, size, checksum
_HEADER = -1  # the "rollout" of the first frame
_IMAGE = -2  # and of a frame that holds _IMAGE_START, a digest and a PNG
_IMAGE_START, _DIGEST_BYTES = b"\x81\xa5image", 32
_PICTURE, _PICTURE_CODE = struct.Struct("<32sII"), 16  # how a rollout names an image, in a msgpack extension
_SCORE_START = b"\x81\xa5score"  # msgpack for a map with this one key
_DTYPES = ("<f4", "<i4", "<u2", "|i1")  # an array's msgpack extension code is its index here
_RECORD = b"\x81\xa6record"  # how the body of a rollout's frame starts
_BODY = re.compile(
    b'\x81(?:\xa6record|\xa5score|\xa5grade|\xa5image|\xaeteacher_sample)|{"tokenwin"'
)  # and any body
_BLOCK = 1 << 20


class ExtractedAnswer(msgspec.Struct):
    text: str | None  # None if the response gives no answer
    tokens: tuple[int, int] | None = None  # end excluded; None if the tokens' texts are unknown


class Grade(msgspec.Struct):
    reward: float | None
    reason: str | None = None
    correct: bool | None = None
    feedback: str | None = None
    answer: ExtractedAnswer | None = None

    def __post_init__(self) -> None:
        self.reward = finite_or_none(self.reward)

    def apply_to(self, record: Rollout) -> None:
        """What the grade does not say, such as a log's own feedback, stays."""
        record.reward, record.reward_reason = self.reward, self.reason
        if self.correct is not None:
            record.correct = self.correct
        if self.feedback is not None:
            record.feedback = self.feedback
        if self.answer is not None:
            record.extracted_answer = self.answer.text
            if self.answer.tokens is not None:
                record.segment = with_answer(record.segment, slice(*self.answer.tokens))


class _Entry(msgspec.Struct, omit_defaults=True):
    record: Rollout | None = None
    score: Score | None = None
    grade: Grade | None = None
    teacher_sample: TeacherSample | None = None


def _extension(value: Any) -> msgspec.msgpack.Ext:
    if isinstance(value, Picture):
        return msgspec.msgpack.Ext(
            _PICTURE_CODE, _PICTURE.pack(value.digest.encode(), value.width, value.height)
        )
    return msgspec.msgpack.Ext(_DTYPES.index(value.dtype.str), value.tobytes())


_encoder = msgspec.msgpack.Encoder(enc_hook=_extension)


class _Images:
    """Read through a handle of their own, so that a rollout's images outlast the journal."""

    def __init__(self, path: Path) -> None:
        self.stored: set[str] = set()
        self._path, self._album = path, Album(str(path))
        self._readers: dict[str, Callable[[], bytes]] = {}
        self._file: OpenFile | None = None

    def found(self, digest: str, offset: int, size: int) -> None:
        """Records that an image is in the frame at `offset`, whose body has that size."""
        self._file = self._file or OpenFile(self._path.open("rb", buffering=0))
        head = len(_IMAGE_START) + _DIGEST_BYTES
        self._readers[digest] = partial(self._file.read, offset + _FRAME.size + head, size - head)
        self.stored.add(digest)

    def from_extension(self, code: int, data: memoryview) -> Any:
        if code != _PICTURE_CODE:
            return np.frombuffer(bytes(data), _DTYPES[code])
        digest, width, height = _PICTURE.unpack(data)
        return self._album.picture(self._png, digest.decode(), width, height)

    def _png(self, digest: str) -> bytes | None:
        return self._readers[digest]() if digest in self._readers else None


def journal_path(output: Path) -> Path:
    """Beside the file that a link leads to, so that each of its names finds the same one."""
    by_name, real = (path.with_name(path.name + ".journal") for path in (output, followed(output)))
    return by_name if os.path.exists(by_name) and not os.path.exists(real) else real


class Journal:
    """Opens for reading. A frame that a kill or a full disk cut short counts as never written.

    So does a damaged frame, and those after it are still read. `damage` tells of both.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.provenance: str | None = None
        self._offsets: dict[int, list[int]] = {}
        self._end = self._damaged = self._cut_bytes = 0
        self._file: IO[bytes] | None = None
        self._forget_images()
        if path.exists():
            try:
                self._file = path.open("rb", buffering=0)
                self._scan(self._file)
            except OSError as error:
                self.close()
                raise InputError(f"Cannot read {path}: {gist(error)}.") from error
            except BaseException:
                self.close()
                raise

    def __enter__(self) -> "Journal":
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()

    def __contains__(self, rollout: int) -> bool:
        return rollout in self._offsets

    def __len__(self) -> int:
        return len(self._offsets)

    def __iter__(self) -> Iterator[Rollout]:
        return map(self.get, sorted(self._offsets))

    def close(self) -> None:
        if self._file is not None:
            self._file.close()

    def damage(self, *, at_the_end: bool = True) -> str | None:
        """What could not be read. The end of a journal that is being written is often cut."""
        if self._damaged:
            return f"{self.path} is damaged in {count(self._damaged, 'place')}, and the rest of it was read."
        return (
            f"The last entry of {self.path} is incomplete, and was skipped."
            if self._cut_bytes and at_the_end
            else None
        )

    def start(self, provenance: str) -> None:
        """Begin an empty journal, in place of any that is there."""
        self.close()
        with self._writing():
            self.path.unlink(missing_ok=True)  # not emptied: someone may be plotting it
            self._file = self.path.open("w+b", buffering=0)
        self._offsets.clear()
        self._forget_images()
        self._end, self.provenance = 0, provenance
        self._write(MAGIC + 2 * _framed(_HEADER, provenance.encode()))  # twice, as all else depends on it

    def resume(self) -> None:
        self.close()
        with self._writing():
            self._file = self.path.open("r+b", buffering=0)
            self._file.truncate(self._end)

    def amend(self, provenance: str) -> None:
        if provenance != self.provenance:
            self._write(_framed(_HEADER, provenance.encode()))
            self.provenance = provenance

    def add(self, rollout: int, part: Rollout | Score | Grade | TeacherSample) -> None:
        """A rollout takes the place of all that was added under its number."""
        if isinstance(part, Rollout):
            entry = _Entry(record=msgspec.structs.replace(part, provenance="{}"))
        elif isinstance(part, Score):  # made anew, which converts the values set since
            entry = _Entry(score=Score(**msgspec.structs.asdict(part)))
        else:
            entry = _Entry(grade=part) if isinstance(part, Grade) else _Entry(teacher_sample=part)
        if isinstance(part, Rollout):
            self._add_images(pictures_in(part))
        elif isinstance(part, Score):
            self._add_images(picture for prompt in part.prompts for picture in prompt.images)
        offset = self._end
        self._write(_framed(rollout, _encoder.encode(entry)))
        self._index(rollout, offset, is_record=isinstance(part, Rollout))

    def unscored(self) -> Iterator[Rollout]:
        return (self.get(rollout, scored=False) for rollout in sorted(self._offsets))

    def get(self, rollout: int, *, scored: bool = True) -> Rollout:
        """The rollout with the latest of each score, which are in the order first added.

        Unless `scored`, it has only the scores that it was added with, and is far quicker to read.
        """
        assert self._file is not None
        return self.assembled(
            [at for at in self._offsets[rollout] if scored or not _holds_score(self._file, at)]
        )

    def numbers(self) -> set[int]:
        return set(self._offsets)

    def frames_of(self, rollout: int) -> Sequence[int]:
        """The offsets of all the frames that this rollout has so far."""
        return tuple(self._offsets[rollout])

    def is_at(self, path: Path) -> bool:
        """False once its job has finished, or has begun anew."""
        try:
            return self._file is not None and os.path.samestat(os.fstat(self._file.fileno()), os.stat(path))
        except OSError:
            return False

    def catch_up(self) -> set[int]:
        """Read what another process has added since, and give the rollouts that it was added to."""
        if self._file is None or os.fstat(self._file.fileno()).st_size == self._end:
            return set()
        try:
            return self._scan(self._file)
        except OSError as error:
            raise InputError(f"Cannot read {self.path}: {gist(error)}.") from error

    def assembled(self, frames: Sequence[int]) -> Rollout:
        first, *later = map(self._entry_at, frames)
        record = first.record
        assert record is not None
        scores = {score.pair: score for score in record.scores}
        for entry in later:
            if entry.score is not None:
                scores[entry.score.pair] = entry.score
            if entry.grade is not None:
                entry.grade.apply_to(record)
        added = [entry.teacher_sample for entry in later if entry.teacher_sample is not None]
        samples = {sample.key: sample for sample in (*record.teacher_samples, *added)}
        record.teacher_samples = [samples[key] for key in sorted(samples)]
        record.scores, record.provenance = list(scores.values()), self.provenance or "{}"
        return record

    def _forget_images(self) -> None:
        self._images = _Images(self.path)
        self._decoder = msgspec.msgpack.Decoder(_Entry, ext_hook=self._images.from_extension)

    def _add_images(self, pictures: Iterable[Picture]) -> None:
        new = (picture for picture in pictures if picture.digest not in self._images.stored)
        for digest, png in unstored(new, set()):
            offset, body = self._end, _IMAGE_START + digest.encode() + png
            self._write(_framed(_IMAGE, body))
            self._images.found(digest, offset, len(body))

    def _entry_at(self, offset: int) -> _Entry:
        assert self._file is not None
        self._file.seek(offset)
        rollout, size, checksum = _FRAME.unpack(self._file.read(_FRAME.size))
        body = self._file.read(size)
        if _checksum(rollout, body) != checksum:
            raise TokenwinError(f"{self.path} was damaged while it was open. Run the same command again.")
        return self._decoder.decode(body)

    def _index(self, rollout: int, offset: int, *, is_record: bool) -> None:
        if is_record:
            self._offsets[rollout] = [offset]
        elif rollout in self._offsets:  # else its rollout lay in a damaged frame
            self._offsets[rollout].append(offset)

    def _scan(self, file: IO[bytes]) -> set[int]:
        """From the end of the last whole frame on."""
        file.seek(0)
        if not MAGIC.startswith(file.read(len(MAGIC))):
            raise InputError(
                f"{self.path} is not a journal that this tokenwin can read. Move it away, then run again."
            )
        offset, found, self._cut_bytes = max(self._end, len(MAGIC)), set(), 0
        end = os.fstat(file.fileno()).st_size  # another process may be adding to it
        while offset < end:
            if (frame := _whole_frame(file, offset, end)) is None:
                if (later := _next_frame(file, offset + 1, end)) is None:
                    self._cut_bytes = end - offset
                    break
                offset, self._damaged = later, self._damaged + 1
                continue
            rollout, size = frame
            file.seek(offset + _FRAME.size)
            if rollout == _HEADER:
                self.provenance = file.read(size).decode()
            elif rollout == _IMAGE:
                head = file.read(len(_IMAGE_START) + _DIGEST_BYTES)
                self._images.found(head[-_DIGEST_BYTES:].decode(), offset, size)
            else:
                self._index(rollout, offset, is_record=file.read(len(_RECORD)) == _RECORD)
                found.add(rollout)
            self._end = offset = offset + _FRAME.size + size
        return {rollout for rollout in found if rollout in self._offsets}

    def _write(self, data: bytes) -> None:
        assert self._file is not None
        rest = memoryview(data)
        with self._writing():
            self._file.seek(self._end)
            while rest:
                rest = rest[self._file.write(rest) :]
        self._end += len(data)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise TokenwinError(
                f"Could not write {self.path}: {gist(error)}. Finished work is kept in it. "
                "Fix the cause, and run the same command to continue."
            ) from error


def _framed(rollout: int, body: bytes) -> bytes:
    return _FRAME.pack(rollout, len(body), _checksum(rollout, body)) + body


def _whole_frame(file: IO[bytes], offset: int, end: int) -> tuple[int, int] | None:
    """Its rollout and the size of its body, which is read in blocks: a damaged size may be gigabytes."""
    file.seek(offset)
    if len(head := file.read(_FRAME.size)) < _FRAME.size:
        return None
    rollout, size, checksum = _FRAME.unpack(head)
    if not 0 < size <= end - offset - _FRAME.size:
        return None
    found = _checksum(rollout, b"")
    for start in range(0, size, _BLOCK):
        found = zlib.crc32(file.read(min(_BLOCK, size - start)), found)
    return (rollout, size) if found == checksum else None


def _next_frame(file: IO[bytes], offset: int, end: int) -> int | None:
    """The first whole frame from `offset` on. A damaged frame's size cannot be trusted to lead there."""
    for start in range(offset, end, _BLOCK):
        file.seek(start + _FRAME.size)
        for body in _BODY.finditer(file.read(_BLOCK + 32)):  # a little more, as a match may lie on the edge
            if _whole_frame(file, start + body.start(), end):
                return start + body.start()
    return None


def _holds_score(file: IO[bytes], offset: int) -> bool:
    file.seek(offset + _FRAME.size)
    return file.read(len(_SCORE_START)) == _SCORE_START


def _checksum(rollout: int, body: bytes) -> int:
    return zlib.crc32(body, zlib.crc32(struct.pack("<q", rollout)))
