"""A run with every kind of token and gap, and the same facts as a plain table that owes nothing to it."""

import json

import numpy as np
import pandas as pd
from msgspec.structs import replace

from tests.builders import rollout, run, score
from tokenwin.run.records import STUDENT_PAIR, TeacherSample
from tokenwin.text.segments import SEGMENTS

HINT, NO_HINT, WRONG = (("big", context) for context in ("full", "same_as_student", "wrong_answer"))
NOISE_FLOOR, K = 0.3, 3
WORDS, DIGITS, MATHS, OTHER, SPECIAL = "words", "digits", "maths symbols", "space and punctuation", "special"
LOOP = [(f" loop{i}", WORDS, "response", "") for i in range(17)]
# Text, class, segment and marks.
SCRIPT = [
    ("<think>", SPECIAL, "think", ""),
    (" Wait", WORDS, "think", "hesitation"),
    (" await", WORDS, "think", ""),
    (" Hm", WORDS, "think", "hesitation"),
    ("mm", WORDS, "think", "hesitation"),
    (" \\boxed{", WORDS, "think", ""),
    ("7", DIGITS, "think", "box"),
    ("}", MATHS, "think", ""),
    ("</think>", SPECIAL, "think", "think_end"),
    (" output", WORDS, "tool", ""),
    *((f" hint{i}", WORDS, "response", "leaked") for i in range(4)),
    (",", OTHER, "response", ""),
    *LOOP,
    (" =", MATHS, "response", ""),
    *((*token[:3], "repeated") for token in LOOP),
    (" \\boxed{", WORDS, "response", ""),
    ("42", DIGITS, "answer", "box"),
    ("}", MATHS, "response", ""),
    ("<|im_end|>", SPECIAL, "stop", ""),
]
IDS = {text: 100 + i for i, (text, *_) in enumerate(SCRIPT)}
# Each view of the run, and the rows of the table that it keeps.
VIEWS = {
    "whole": (lambda r: r, "rollout >= 0"),
    "where": (lambda r: r.where("problem != 1 and rollout != 9"), "problem != 1 and rollout != 9"),
    "first": (lambda r: r.first(12), "position < 12"),
    "last": (lambda r: r.last(20), "length - position <= 20"),
}


def own_answers(problem):
    """The reward and length of each of the teacher's answers."""
    return [] if problem == 2 else [(problem % 2, 10 + problem), (1, 30), (None, 7)]


def _one(number, random):
    script = SCRIPT[: (len(SCRIPT), 33, len(SCRIPT), 15, len(SCRIPT))[number % 5]]
    t, n = pd.DataFrame(script, columns=["text", "kind", "segment", "mark"]), len(script)
    reward = None if number == 7 else (1, 0, 0.5, -1, 0)[random.integers(5)]
    finish = None if number == 3 else "stop" if n == len(SCRIPT) else "length"
    facts = {"problem": number // 4, "reward": reward, "finish": finish, "misaligned": number == 5}
    t = t.assign(rollout=number, position=range(n), length=n, written=(t.segment != "tool").sum(), **facts)
    for name in ("p", "q", "no_hint", "wrong", "p_entropy", "q_entropy", "reverse_kl", "forward_kl", "jsd"):
        sign = -2 if name in ("p", "q", "no_hint", "wrong") else 1
        t[name] = sign * np.ceil(random.exponential(1, n) * 4096) / 4096  # exact in float32
    t.loc[random.integers(n), "q"] = (np.nan, -np.inf, -30.0)[number % 3]
    t.loc[random.integers(n), "p"] = (np.nan, -np.inf, -14.0, -1.0)[number % 4]
    for name, missing in (("q", 10), ("no_hint", 11), ("wrong", 12)):
        if number == missing:
            t[name] = np.nan
    for who in "pq":
        chances = -np.sort(-random.dirichlet(np.ones(K + 1), n))[:, :K]
        t[f"{who}_top"] = [dict(zip(random.permutation(6)[:K], row, strict=True)) for row in chances]

    def scored(pair, column, prompt=(1, 2, 3)):
        return score(pair, None if t[column].isna().all() else t[column].to_numpy(), prompt)

    def extras(who):
        ids, chances = zip(*(item for top in t[f"{who}_top"] for item in top.items()), strict=True)
        return {"entropy": t[f"{who}_entropy"], "top_ids": ids, "top_logprob": np.log(chances)}

    question = [IDS[text] for text, *_ in LOOP[:5]]  # in both prompts, so no leak
    hinted = [*question, 1, *(IDS[f" hint{i}"] for i in range(4)), 2]
    divergences = {name: t[name] for name in ("reverse_kl", "forward_kl", "jsd")}
    record = rollout(
        number,
        list(t.text),
        ids=[IDS[text] for text in t.text],
        segment=[SEGMENTS.index(name) for name in t.segment],
        provenance=json.dumps({"noise_floor": NOISE_FLOOR, "right_above": 0}),
        scores=[
            _with(scored(STUDENT_PAIR, "p", question), extras("p")),
            _with(scored(HINT, "q", hinted), extras("q") | divergences),
            scored(NO_HINT, "no_hint"),
            scored(WRONG, "wrong"),
        ],
        teacher_samples=[
            TeacherSample(teacher=HINT[0], context=HINT[1], sample=i, reward=got, n_tokens=length)
            for i, (got, length) in enumerate(own_answers(number // 4))
        ],
        **facts,
    )
    return record, t.astype({"reward": float})


def _with(plain, fields):
    changed = replace(plain, **fields)
    changed.__post_init__()
    return changed


def _build():
    random = np.random.default_rng(0)
    records, tables = zip(*(_one(number, random) for number in range(32)), strict=True)
    table = pd.concat(tables, ignore_index=True)
    return run(*records), table.assign(d=table.q - table.p)


RUN, TABLE = _build()


def view(name):
    """The run, all its tokens, and those whose delta counts under HINT."""
    narrow, query = VIEWS[name]
    tokens = TABLE.query(query)
    return (
        narrow(RUN),
        tokens,
        tokens[np.isfinite(tokens.d) & (tokens.segment != "tool") & ~tokens.misaligned],
    )
