"""One rollout and its scores. Whatever the source, a record converts and checks itself when it is made."""

import base64
import json
import operator
from collections.abc import Sequence
from enum import IntEnum
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np

from tokenwin.run.numbers import finite_or_nan, finite_or_none, flat, integers, logprobs
from tokenwin.run.problem import Problem, UnreadImage
from tokenwin.text.arrays import Floats, Ints
from tokenwin.text.pictures import Picture
from tokenwin.text.segments import SEGMENTS, TOOL
from tokenwin.text.turns import turn_spans


class Pair(NamedTuple):
    """Whose scores these are: a teacher's under a context, or, with neither, the student's own."""

    teacher: str | None = None
    context: str | None = None

    @property
    def is_student(self) -> bool:
        return self == STUDENT_PAIR

    def __str__(self) -> str:
        return "the student" if self.is_student else f"{self.teacher} / {self.context}"


class Detail(IntEnum):
    """How much of a stored rollout to read. Each level includes those before it."""

    LOGPROBS = 1  # the tokens, the prompts, and each model's log-prob of the sampled token
    ENTROPY = 2
    AMOUNTS = 3  # KL and the other optional values that have one number per token
    TOP_TOKENS = 4  # the top-k lists, which are most of a run's size


STUDENT_PAIR = Pair()
CONTEXT_ALIASES = {"noanswer": "same_as_student", "answeronly": "answer_only"}  # never stored
PROBLEM_NAME = "problem_name"  # in the metadata of a rollout that has no question: what `compare` matches by
PROMPT_HASH = "prompt_hash"  # beside it, to tell apart problems that were given one name in two batches
NOT_SCORED = "not scored yet"  # a score's reason, until a pass fills it
NO_REWARD_GIVEN = "the environment gave no reward"  # a reward's reason, with which the text is not graded
_LIMITS = {"turns": "turn", "tokens": "token", "observation": "observation length"}

# Checked when a file is read, so that what is loaded can be saved again.
_Number = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
_Seed = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
_Turn = Annotated[int, msgspec.Meta(ge=0, le=2**31 - 1)]

# A score's optional values, one per token.
OVERLAPS = ("top_overlap", "top_agreement", "shared_student_mass", "shared_teacher_mass")
AMOUNTS = ("entropy", "reverse_kl", "forward_kl", "jsd", "centred", *OVERLAPS)
AT_OTHERS_TOP = ("teacher_at_student_top", "student_at_teacher_top")
TOP_LISTS = ("top_ids", "top_logprob", *AT_OTHERS_TOP)
_DETAILS = {
    **dict.fromkeys([*AMOUNTS, "sampler_logprob", "values"], Detail.AMOUNTS),
    "entropy": Detail.ENTROPY,
    **dict.fromkeys([*TOP_LISTS, "piece_ids", "piece_texts", "branch_texts"], Detail.TOP_TOKENS),
    "teacher_samples.text": Detail.TOP_TOKENS,
}


def detail_of(field: str) -> Detail:
    """The least that includes this field, of a rollout or of a score."""
    return _DETAILS.get(field, Detail.LOGPROBS)


class Prompt(msgspec.Struct, kw_only=True, eq=False):
    """What a model was given before a turn, exactly as sent."""

    turn: _Turn = 0
    shared: _Turn = 0  # `ids` follow this many of the turn before: of its prompt, then of its response
    ids: Ints | None = None
    text: str | None = None
    images: list[Picture] = []  # all that the model saw at this turn. `ids` have one placeholder for each

    def __post_init__(self) -> None:
        if self.ids is not None:
            self.ids = integers("A prompt's ids", self.ids, np.int32)


class ScoreEntry(msgspec.Struct, kw_only=True, eq=False):
    """What a run's index knows of a score."""

    teacher: str | None = None
    context: str | None = None
    source: str | None = None  # pass, sampler or import
    weight_version: str | None = None
    reason: str | None = None
    entropy_exact: bool | None = None  # false for an estimate from the top tokens

    @property
    def pair(self) -> Pair:
        return Pair(self.teacher, self.context)

    def holds(self, name: str) -> bool:
        """Whether that list of a `Score` has values."""
        raise NotImplementedError


class Score(ScoreEntry, kw_only=True, eq=False):
    """One model's log-probs of a rollout's tokens under one prompt, or the reason why there are none."""

    prompts: list[Prompt] = []
    logprob: Floats | None = None
    entropy: Floats | None = None
    top_ids: Ints | None = None  # k per token, best first, end to end
    top_logprob: Floats | None = None
    centred: Floats | None = None  # a teacher's delta, or the student's log-prob, as centring.py gives it
    # These set a teacher against the student. top_tokens.py makes them.
    reverse_kl: Floats | None = None
    forward_kl: Floats | None = None
    jsd: Floats | None = None
    top_overlap: Floats | None = None
    top_agreement: Floats | None = None
    shared_student_mass: Floats | None = None
    shared_teacher_mass: Floats | None = None
    teacher_at_student_top: Floats | None = None
    student_at_teacher_top: Floats | None = None
    # With another tokenizer: its ids for what the model wrote, and where each span ends in both sequences.
    # `logprob` then holds a span's sum on its last token.
    own_ids: Ints | None = None
    own_span_ends: Ints | None = None
    span_ends: Ints | None = None

    def __post_init__(self) -> None:
        if self.logprob is not None:
            self.logprob = logprobs(self.logprob)
        for name in (*AMOUNTS, *AT_OTHERS_TOP, "top_logprob"):
            if (values := getattr(self, name)) is not None:
                setattr(self, name, finite_or_nan(logprobs(values)))
        if self.top_ids is not None or self.top_logprob is not None:
            self.top_ids = integers("top_ids", self.top_ids, np.int32)
            size, n_tokens = len(self.top_ids), 0 if self.logprob is None else len(self.logprob)
            if self.top_logprob is None or len(self.top_logprob) != size or size % max(n_tokens, 1):
                raise ValueError("top_ids and top_logprob must hold the same number of values for each token")
        if self.span_ends is not None:
            self.own_ids = integers("own_ids", self.own_ids, np.int32)
            self.own_span_ends = integers("own_span_ends", self.own_span_ends, np.int32)
            self.span_ends = integers("span_ends", self.span_ends, np.int32)
            sizes = np.diff(self.span_ends, prepend=0)
            tiles = self.logprob is not None and sizes.sum() == len(self.logprob) and (sizes > 0).all()
            if not tiles or len(self.own_span_ends) != len(sizes):
                raise ValueError("span_ends must rise to the number of tokens, and match own_span_ends")

    def holds(self, name: str) -> bool:
        return getattr(self, name) is not None

    def fields_held(self) -> list[str]:
        return [name for name in ("logprob", "span_ends", *AMOUNTS, *TOP_LISTS) if self.holds(name)]


class TeacherSample(msgspec.Struct, kw_only=True, eq=False):
    """How a teacher did when it answered the problem itself, under a context."""

    teacher: str | None = None
    context: str | None = None
    sample: _Turn = 0
    reward: float | None = None
    n_tokens: _Turn | None = None  # None if it could not be sampled
    finish: str | None = None
    reason: str | None = None  # why it, or its reward, is missing
    text: str | None = None  # only in its problem's first rollout, and never in the index of a file

    @property
    def key(self) -> tuple[str, str, int]:
        return self.teacher or "", self.context or "", self.sample

    def without_text(self) -> "TeacherSample":
        return self if self.text is None else msgspec.structs.replace(self, text=None)


class Branch(msgspec.Struct, kw_only=True, frozen=True):
    """A continuation of a rollout that keeps its first `position` tokens: the student's, or a teacher's."""

    position: _Turn
    teacher: str | None = None
    context: str | None = None
    forced_id: _Turn | None = None  # its first token, if that was chosen for it
    forced_text: str | None = None
    purpose: str = "asked"  # or, in a search for turning points, search or confirm
    seed: _Seed = 0
    reward: float | None = None
    n_tokens: _Turn | None = None  # the forced one included. None if it could not be sampled
    finish: str | None = None
    reason: str | None = None  # why it, or its reward, is missing
    differs_at_turn: _Turn | None = None  # the first that a fresh environment answered otherwise

    @property
    def pair(self) -> Pair:
        return Pair(self.teacher, self.context)

    @property
    def key(self) -> tuple[object, ...]:
        """What was asked for, without what came of it."""
        return self.position, self.pair, self.forced_id, self.purpose, self.seed


class Turn(msgspec.Struct, kw_only=True, frozen=True):
    """What an environment said of one of the model's turns. Positions count the response's tokens."""

    call_start: _Turn | None = None  # the tokens that call a tool, end excluded. None if it named none
    call_end: _Turn | None = None
    failed: bool = False  # the observation that answers it is an error


class Outline(msgspec.Struct, frozen=True):
    """What a run's index knows of a rollout's tokens."""

    n_tokens: _Turn
    n_written: _Turn  # by the model, and not by a tool
    n_turns: _Turn
    has_ids: bool
    has_texts: bool


class Entry(msgspec.Struct, kw_only=True, eq=False):
    """A rollout in a run's index: all but its tokens. Free-form values are JSON text, as they are on disk."""

    provenance: str = "{}"
    rollout: _Number
    problem: _Number
    sample: _Number = 0
    source: str | None = None
    step: _Number | None = None  # of the training run that it was dumped from
    seed: _Seed | None = None
    messages: str = "[]"
    tools: str | None = None
    images: list[Picture] = []  # one for each <image> in the messages
    image_columns: dict[str, list[Picture]] = {}
    image_reason: str | None = None  # why a log's images could not be read
    answer: str | None = None
    solution: str | None = None
    metadata: str = "{}"
    reward: float | None = None
    reward_reason: str | None = None
    correct: bool | None = None  # from a log's own column of right and wrong, where it has one
    extracted_answer: str | None = None  # what the grader took the response to answer
    feedback: str | None = None  # what a reward function or an environment said of the response
    finish: str | None = None  # stop or length
    limit: str | None = None  # what cut an episode short: turns, tokens, observation or time
    misaligned: bool = False
    misaligned_reason: str | None = None
    origin: str | None = None  # sampled, ids, retokenised or text
    scores: Sequence[ScoreEntry] = []
    teacher_samples: list[TeacherSample] = []  # but for their text, the same in every rollout of a problem
    branches: list[Branch] = []
    value_names: list[str] = []  # of a trainer's own per-token values, such as its advantages

    @property
    def outline(self) -> Outline:
        raise NotImplementedError

    @property
    def n_tokens(self) -> int:
        raise NotImplementedError

    def read(self, detail: Detail) -> "Rollout":
        """With its tokens, in at least that detail. It may be shared, so copy it to change it."""
        raise NotImplementedError

    def score(self, pair: Pair) -> ScoreEntry | None:
        return next((score for score in self.scores if (score.teacher, score.context) == pair), None)

    @property
    def cut_off(self) -> str | None:
        """For a reader, if the rollout did not end by itself."""
        if self.limit:
            return f"cut off at the {_LIMITS.get(self.limit, self.limit)} limit"
        return "cut off" if self.finish == "length" else None

    def why_missing(self, pair: Pair) -> str | None:
        score = self.score(pair)
        if score is None:
            return NOT_SCORED
        return None if score.holds("logprob") else score.reason or "not scored"

    def as_problem(self) -> Problem:
        tools = json.loads(self.tools) if self.tools else None
        messages, metadata = json.loads(self.messages), json.loads(self.metadata)
        images: list[Any] = [UnreadImage(self.image_reason)] if self.image_reason else list(self.images)
        return Problem(
            messages, self.answer, self.solution, metadata, tools, images, dict(self.image_columns)
        )


class Rollout(Entry, kw_only=True, eq=False):
    """One response of the student, with its tokens and their scores."""

    transcript: str | None = None  # an imported chat, from the model's first message on
    response: str = ""
    response_base64: str | None = None  # the bytes, only where they are not valid UTF-8
    ids: Ints | None = None  # with byte_len, absent where no tokenizer was known
    byte_len: Ints | None = None
    segment: Ints
    sampler_logprob: Floats | None = None
    values: Floats | None = None  # a value per token for each of `value_names`, end to end
    piece_ids: Ints | None = None  # every id among the scores' top_ids, ascending
    piece_texts: list[str] | None = None
    scores: list[Score] = []
    branch_texts: list[str] | None = None  # one for each of `branches`
    turns: list[Turn] = []  # one for each of `turn_spans(segment)`, if an environment was played
    pauses: Ints | None = None  # the positions within turns at which it was asked, and added nothing

    def __post_init__(self) -> None:
        # No encoder takes numpy's scalars.
        self.rollout, self.problem, self.sample = map(
            operator.index, (self.rollout, self.problem, self.sample)
        )
        self.seed = None if self.seed is None else operator.index(self.seed)
        self.step = None if self.step is None else operator.index(self.step)
        self.misaligned = bool(self.misaligned)
        self.reward = finite_or_none(self.reward)
        self.segment = integers("segment", self.segment, np.int8, len(SEGMENTS) - 1)
        if self.ids is not None:
            self.ids = integers("ids", self.ids, np.int32)
        if self.byte_len is not None:
            self.byte_len = integers("byte_len", self.byte_len, np.uint16)
            if self.byte_len.sum() != len(self.data):
                raise ValueError("byte_len does not add up to the response")
        if self.sampler_logprob is not None:
            self.sampler_logprob = logprobs(self.sampler_logprob)
        per_token = [(name, getattr(self, name)) for name in ("ids", "byte_len", "sampler_logprob")]
        per_token += [(name, getattr(s, name)) for s in self.scores for name in ("logprob", *AMOUNTS)]
        for name, values in per_token:
            if values is not None and len(values) != self.n_tokens:
                raise ValueError(f"{name} has {len(values)} values for {self.n_tokens} tokens")
        if self.values is not None:
            self.values = finite_or_nan(flat(np.asarray(self.values, np.float32)))
            if len(self.values) != len(self.value_names) * self.n_tokens:
                raise ValueError("values must hold a value per token for each of value_names")
        if self.piece_ids is not None:
            self.piece_ids = integers("piece_ids", self.piece_ids, np.int32)
            if len(self.piece_ids) != len(self.piece_texts or ()):
                raise ValueError("piece_ids and piece_texts differ in length")
        if self.branch_texts is not None and len(self.branch_texts) != len(self.branches):
            raise ValueError("branches and branch_texts differ in length")
        if any(branch.position >= self.n_tokens for branch in self.branches):
            raise ValueError("a branch starts beyond the last token")
        if self.pauses is not None:
            self.pauses = integers("pauses", self.pauses, np.int32, self.n_tokens)
        if self.turns and len(self.turns) != len(turn_spans(self.segment)):
            raise ValueError("turns must hold one entry for each of the model's turns")
        if len({score.pair for score in self.scores}) < len(self.scores):
            raise ValueError("Two scores have the same teacher and context")

    @property
    def n_tokens(self) -> int:
        return len(self.segment)

    @property
    def outline(self) -> Outline:
        n_turns = len(turn_spans(self.segment))
        return Outline(
            self.n_tokens, self.n_written, n_turns, self.ids is not None, self.byte_len is not None
        )

    def read(self, detail: Detail) -> "Rollout":
        return self

    @property
    def data(self) -> bytes:
        """The bytes of the response's tokens, joined."""
        return base64.b64decode(self.response_base64) if self.response_base64 else self.response.encode()

    def score(self, pair: Pair) -> Score | None:
        return next((score for score in self.scores if (score.teacher, score.context) == pair), None)

    def logprob(self, pair: Pair) -> Floats:
        """A value per token, all NaN if that score is missing."""
        score = self.score(pair)
        if score is None or score.logprob is None:
            return np.full(self.n_tokens, np.nan, np.float32)
        return score.logprob

    def value(self, name: str) -> Floats:
        """One of a trainer's own values, for each token. All NaN if this rollout lacks it."""
        if self.values is None or name not in self.value_names:
            return np.full(self.n_tokens, np.nan, np.float32)
        start = self.value_names.index(name) * self.n_tokens
        return self.values[start : start + self.n_tokens]

    @property
    def n_written(self) -> int:
        return self.n_tokens - int(np.count_nonzero(self.segment == TOOL))


def json_text(value: Any) -> str:
    """Strict JSON: NaN becomes null, and a value that JSON lacks becomes its text."""
    return msgspec.json.encode(
        value, enc_hook=lambda v: v.tolist() if hasattr(v, "tolist") else str(v)
    ).decode()
