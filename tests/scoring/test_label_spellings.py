"""Every label is right in each usual spelling, and wrong once it is perturbed.

TOKENWIN_TEST_PROBLEM_SETS may name a folder of problem sets, whose labels are then tried as well.
"""

import os
import random
import re
import string
from collections import Counter
from decimal import Decimal
from pathlib import Path

import pytest

import tokenwin as tw
from tests.scoring.grades import grade

MARKERS = [
    r"First 3 + 4 = 7. So we get $\boxed{%s}$.",
    "<think>Is it \\boxed{-77}?</think>\n\\[\n\\boxed{%s}\n\\]\nThat took 2 steps.",
    "Step 1 gives 3.\nAnswer: %s",
    "Step 1 gives 3.\n\n**Final Answer:** $%s$.",
    "Step 1 gives 3. <answer> %s </answer>",
    "Step 1 gives 3.\n#### %s",
    "Step 1 gives 3. Therefore, the answer is $%s$. I hope it is correct.",
]
FRACTION = r"\\frac\{(\d+)\}\{(\d+)\}"


def spellings(label):
    yield label
    if re.fullmatch(r"-?[\d,]*\d", label) and not re.search(r",(?!\d{3})", label):
        n = int(label.replace(",", ""))
        yield from (str(n), f"{n}.0", f"{n:,}", f"{n:,}".replace(",", "{,}"), rf"\${n}", f"x = {n}")
        yield from (rf"{n} \text{{ apples}}", rf"\mathbf{{{n}}}", rf"\frac{{{2 * n}}}{{2}}")
    elif re.fullmatch(r"-?\d+(\.\d+)?(e-?\d+)?", label):
        digits, power = f"{Decimal(label):e}".split("e")
        yield from (f"{Decimal(label):f}", rf"{digits} \times 10^{{{int(power)}}}", f"{digits}E{power}")
    elif re.fullmatch("[A-J]", label):
        yield from (
            f"({label})",
            rf"\text{{{label}}}",
            rf"\textbf{{({label})}}",
            f"{label})",
            f"Option {label}",
        )
    elif re.fullmatch("[a-z ]{4,}", label):
        yield from (label.title(), label.upper(), rf"\text{{{label}}}")
    elif measured := re.fullmatch(r"([\d.]+) ([a-z]{2,})", label):
        yield from (measured[1], rf"{measured[1]}\,\mathrm{{{measured[2]}}}")
    else:
        yield from (
            label.replace(r"\frac", r"\dfrac"),
            label.replace(" ", ""),
            re.sub(r"\\left|\\right", "", label),
        )
        yield re.sub(FRACTION, lambda m: rf"\frac{{{3 * int(m[1])}}}{{{3 * int(m[2])}}}", label)
        yield re.sub(rf"^{FRACTION}$", r"\1/\2", label)


def perturbed(label, rng):
    if re.fullmatch("[A-J]", label):
        other = rng.choice([letter for letter in "ABCDEFGHIJ" if letter != label])
        yield from (other, f"({other})", f"{label} or {other}", f"({other}), ({label})")
        return
    for digit in [m.start() for m in re.finditer(r"\d", label)][-4:]:
        yield label[:digit] + rng.choice([d for d in "123456789" if d != label[digit]]) + label[digit + 1 :]
    if re.fullmatch(r"[\d,.]+|\\frac\{\d+\}\{\d+\}", label) and re.search("[1-9]", label):
        yield from (f"-{label}", rf"{label}\sqrt{{2}}", rf"{label}\pi", f"x^2 + {label}", f"{label}x")
        yield from (f"987654 or {label}", rf"{label} \text{{ or }} 987654", rf"{label} \times 10^{{-9}}")
    if re.fullmatch("[a-z ]{4,}", label):
        yield from {label[::-1], " ".join(label.split()[::-1]), label[:-1]} - {label}
    if not re.search(r"\d", label):
        yield f"2{label}"


def counts(problems, markers_each):
    """The number of each outcome, and the responses that were misgraded."""
    rng, outcomes, mistakes = random.Random(0), Counter(), []
    for question, label in problems:
        for expected, answers in ((1, spellings(label)), (0, perturbed(label, rng))):
            for answer in dict.fromkeys(answers):
                for marker in rng.sample(MARKERS, markers_each):
                    reward = grade(marker % answer, label, question=question)
                    outcome = "unknown" if reward is None else ("wrong", "right")[reward]
                    outcomes[outcome if reward in (None, expected) else f"false {outcome}"] += 1
                    if reward != expected:
                        mistakes.append((label, marker % answer, reward))
    return outcomes, mistakes


def made_up_labels():
    rng = random.Random(0)

    def word():
        return "".join(rng.sample(string.ascii_lowercase, 6))

    for _ in range(4):
        a, b, c = sorted(rng.sample(range(2, 99), 3))
        yield from (
            str(a),
            str(-b),
            f"{a * b * c * 11:,}",
            f"{a:03}",
            f"{a}.{b}",
            f"{a % 9 + 1}.{b}e-{c}",
            f"{c} kg",
        )
        yield from (
            rf"\frac{{{a}}}{{{b}}}",
            rf"{a}\sqrt{{{b}}}",
            rf"\frac{{{a}\pi}}{{{c}}}",
            f"{a}x^2 - {b}x + {c}",
        )
        yield from (f"[{a}, {b})", f"({c}, {a}, {b})", rf"\{{{a}, {b}\}}", f"{a}, -{c}", f"y = {a}x + {b}")
        yield from (rf"{a}\%", rf"{b}^\circ", f"{a}:{b}", f"{a} + {b}i", rf"\frac{{1}}{{2^{{{c}}}}}")
        yield from (rng.choice("ABCDEFGHIJ"), word(), f"{word()} {word()}")


@pytest.mark.slow
def test_made_up_labels_of_every_kind():
    outcomes, mistakes = counts([("Why?", label) for label in made_up_labels()], markers_each=2)
    assert mistakes == []
    assert min(outcomes["right"], outcomes["wrong"]) > 500


def test_the_labels_of_real_problem_sets():
    if not (folder := os.environ.get("TOKENWIN_TEST_PROBLEM_SETS")):
        pytest.skip("TOKENWIN_TEST_PROBLEM_SETS names no folder")
    paths = sorted(
        path for path in Path(folder).iterdir() if path.suffix in (".json", ".jsonl", ".parquet", ".csv")
    )
    problems = [(p.question, p.answer) for path in paths for p in tw.load_problems(path) if p.answer]
    outcomes, mistakes = counts(problems, markers_each=len(MARKERS))
    print(f"{len(problems)} labels: {dict(outcomes)}")
    assert outcomes["right"] and not outcomes["false right"], mistakes
    assert outcomes["false wrong"] + outcomes["unknown"] < 0.01 * outcomes["right"], mistakes
