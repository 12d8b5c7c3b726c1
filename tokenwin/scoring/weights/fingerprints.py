"""Take the fingerprints of a plan's models, and compare them with those of earlier work."""

import asyncio
import contextlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from tokenwin.backends.protocol import ModelInput, RequestFailed, ScoreRequest
from tokenwin.errors import warn
from tokenwin.run.fingerprint import BEYOND_ROUNDING, Fingerprint, Match, compare, gap, key_of
from tokenwin.run.records import Detail, Entry, Pair
from tokenwin.scoring.passes.reading import stored_reading
from tokenwin.scoring.planning.models import Model
from tokenwin.scoring.planning.plan import Plan
from tokenwin.text.arrays import Floats
from tokenwin.text.segments import TOOL

# Stored runs hold its log-probs, so it must never change. It is of several kinds, as a model may have been
# tuned on any, and hard to predict, as all models agree on an easy token.
_TEXT = (
    "Wait, so 17 x 23 = 391? Hmm, let me check. def f(n): return n % 7\n"
    "The ferry left Oban at dusk; nobody asked why. Sorry, I can't help with that. "
    "Therefore the answer is \\boxed{42}, unless the lemma fails for odd primes."
)
_TOKENS = 64
_IN_A_BATCH = (1, 1, 0.5, 0.75, 8)  # lengths, as multiples of the text's. Another shape rounds another way.
PASSES = 3  # before a model is called changed


@dataclass(frozen=True)
class Measured:
    """A model's fingerprint as it is now, and the unbatched passes that it came from."""

    fingerprint: Fingerprint
    alone: list[Floats]


async def one_pass(model: Model, length: float = 1) -> Floats:
    """Scores the fixed text with no chat template, which may print the date or change with the options."""
    ids = model.tokenizer.encode(_TEXT)[:_TOKENS]
    ids = np.resize(ids, round(length * len(ids)))[: model.info.max_tokens]
    model.check_sendable(ids[:1], ids[1:])
    return (await model.backend.score(ScoreRequest(ModelInput(ids[:1]), ids[1:], model.id_limit))).logprob


def models_of(plan: Plan) -> dict[str, Model]:
    return {key_of(scorer.pair.teacher): scorer.model for scorer in plan.scorers}


async def measure(plan: Plan) -> dict[str, Measured | None]:
    """None for a model that fails. They go in turn, as several may share a server."""
    models, found = models_of(plan), dict[int, Measured | None]()
    for model in models.values():
        if id(model.backend) not in found:
            found[id(model.backend)] = await _measured(model)
    return {key: found[id(model.backend)] for key, model in models.items()}


def changed(known: Mapping[str, Fingerprint], now: Mapping[str, Measured | None]) -> dict[str, float]:
    """The models that have other weights than those known, and by how many nats a token."""
    gaps = {}
    for key, measured in now.items():
        if measured and key in known:
            match = compare(known[key], measured.alone)
            moved = gap(known[key].logprobs, measured.fingerprint.logprobs)
            if match is Match.OTHER:
                gaps[key] = moved
            elif match is Match.NEAR:
                warn_of_near(f"the {key}", moved)
    return gaps


async def unlike_stored(keys: set[str], work: Iterable[Entry], plan: Plan) -> dict[str, float]:
    """For work that has no fingerprints: those of these models that are far from one of their stored scores.

    The noise of that time is unknown, so only a gap that no rounding explains counts.
    """
    models, untried, gaps = models_of(plan), set(keys), {}
    for entry in work if untried else ():
        for score in entry.scores:
            if (key := key_of(score.teacher)) in untried and score.source == "pass":
                moved = await _gap_to_stored(models[key], entry, score.pair)
                if moved is not None:
                    untried.remove(key)
                    gaps[key] = moved
        if not untried:
            break
    return {key: moved for key, moved in gaps.items() if BEYOND_ROUNDING < moved < np.inf}


async def _gap_to_stored(model: Model, entry: Entry, pair: Pair) -> float | None:
    """Over the score's first pass. None if it cannot be made again, and infinite if it fails."""
    if entry.why_missing(pair) or not entry.outline.n_written:
        return None
    record = entry.read(Detail.LOGPROBS)
    score = record.score(pair)
    if score is None or (reading := stored_reading(record, score)) is None:
        return None
    one = next(reading.passes())
    with contextlib.suppress(RequestFailed):
        model.check_sendable(one.prompt, one.response)
        scored = await model.backend.score(ScoreRequest(one.given, one.response, model.id_limit))
        return gap(scored.logprob[one.written], record.logprob(pair)[record.segment != TOOL])
    return np.inf


def warn_of_near(name: str, moved: float) -> None:
    warn(
        f"The log-probs of a fixed text under {name} have moved by {moved:.2g} nats per token. Rounding on "
        "another GPU or under another load can cause that, so scoring continues. If its weights were "
        "replaced by a nearby checkpoint, start again with --overwrite."
    )


async def _measured(model: Model) -> Measured | None:
    passes = [await _unless_it_fails(model) for _ in range(PASSES)]
    if not (alone := [values for values in passes if values is not None and np.isfinite(values).any()]):
        return None
    # The one nearest to the others, so that one odd reply is not what all later ones are held to.
    typical = min(reversed(alone), key=lambda one: sum(gap(one, other) for other in alone))
    lengths = (1, 1) if model.info.depends_on_length else _IN_A_BATCH
    batch = await asyncio.gather(*(_unless_it_fails(model, length) for length in lengths))
    gaps = [gap(typical, values) for values in (*alone, *batch) if values is not None]
    # A larger gap is a swap in these very moments, which must not pass for noise.
    noise = max(each for each in gaps if each < BEYOND_ROUNDING)
    stored = [round(float(value), 5) if np.isfinite(value) else None for value in typical]
    return Measured(Fingerprint(stored, round(noise, 6)), alone)


async def _unless_it_fails(model: Model, length: float = 1) -> Floats | None:
    try:
        return await one_pass(model, length)
    except RequestFailed:
        return None
