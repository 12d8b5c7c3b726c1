"""Synthetic training runs with tokens, in which a breakdown can be planted."""

import json

import numpy as np

from tokenwin.run.records import STUDENT_PAIR, Rollout, Score
from tokenwin.run.run import Run
from tokenwin.text.segments import RESPONSE, STOP

from ..builders import PAIR

WORDS = [" the", " so", " Wait", " is", " x", *(f" w{i}" for i in range(195)), "<eos>"]
WAIT, EOS, LOOP = WORDS.index(" Wait"), len(WORDS) - 1, [1, 4, 3, 4]
_SIZES = np.array([len(word) for word in WORDS])
_USUAL = 1 / np.arange(5, 5 + EOS)


def training_run(broken=None, start=24, steps=range(40), *, problems=6, group=2, tokens=40, **settings):
    """From `start` on it is `broken`, by a name or a function of the step. `settings` are the sampler's."""
    random, records = np.random.default_rng(0), []
    provenance = json.dumps({"settings": settings, "imported": {"format": "arrays"}})
    for step in steps:
        how = broken(step) if callable(broken) else broken if step >= start else None
        for problem in range(step * problems, (step + 1) * problems):
            size = tokens * random.lognormal(0, 0.25)
            for sample in range(group):
                fields = _response(random, size, how, settings.get("temperature") or 1)
                records.append(
                    Rollout(
                        **fields,
                        rollout=len(records),
                        problem=problem,
                        sample=sample,
                        step=step,
                        provenance=provenance,
                        messages=json.dumps([{"role": "user", "content": f"Question {problem}?"}]),
                        reward=float(
                            random.random() < (0 if how == "wrong" else 0.6 + 0.3 * step / max(steps))
                        ),
                    )
                )
    return Run(records)


def _response(random, size, how, temperature):
    n = max(int(size * random.lognormal(0, 0.15) * {"long": 4, "short": 0.2}.get(how, 1)), 2)
    chances = _USUAL * np.where(np.arange(EOS) == WAIT, 8 if how == "long" else 1, 1)
    ids = random.choice(EOS, n, p=chances / chances.sum())
    if how == "loop":
        ids[n // 5 :] = np.resize(LOOP, n - n // 5)
    ids[-1] = EOS
    entropy = random.exponential(np.where(ids == WAIT, 3, 0.5)) * (0.2 if how == "sure" else 1)
    student = -entropy * random.exponential(1, n)
    delta = random.normal(-0.1, 0.4, n) * (0.03 if how == "caught up" else 1)
    delta[-1] -= 2 * (how == "long")
    noise = random.normal(0, np.where(ids == WAIT, 1.5, 0.2) if how == "stale" else 0.01, n)
    if (temperature := 0.6 if how == "tempered" else temperature) != 1:  # as if there were two tokens
        rest = np.log1p(-np.exp(np.minimum(student, -1e-9)))
        noise += student / temperature - np.logaddexp(student / temperature, rest / temperature) - student
    return {
        "ids": ids,
        "response": "".join(WORDS[i] for i in ids),
        "byte_len": _SIZES[ids],
        "segment": np.where(ids == EOS, STOP, RESPONSE),
        "finish": "stop",
        "origin": "ids",
        "sampler_logprob": student + noise,
        "scores": [
            Score(**STUDENT_PAIR._asdict(), source="import", logprob=student, entropy=entropy),
            Score(**PAIR._asdict(), source="import", logprob=student + delta),
        ],
    }
