"""Answers as models dress them, and near misses that must not pass. The expectations are model-labelled."""

import pytest

from tests.scoring.grades import grade, problem
from tokenwin.scoring.grading.answer_format import instruction

GASES = "Which is noble?\nA. Oxygen\nB. Steam\nC. Argon\nD. 4\nE. Air\nF. Fog\nG. Smog\nH. Ozone\nI. Methane"

# By label: right responses, then wrong ones.
STYLES = {
    "18": (
        [
            "**Answer: 18** \u2705",
            "The answer is 18, not 16.",
            "The answer is 18; she sells 9 eggs.",
            "The answer is 18 - she sells 9 eggs.",
            "The answer is 18 (9 * 2).",
            "Answer:\n- 18",
            "Answer: <18>",
            "Answer: _18_",
            "**Final Answer:**\n> **18**",
            "Answer:\n```\n18\n```",
            "Answer: 18/day",
            "Answer: US$18",
            "Answer: (C) 18",
            "Answer: 18 sixth graders",
            "Answer: 18 o'clock",
            "\\boxed{18\\text{\u5143}}",
            r"\boxed{\Large 18}",
            r"\boxed{\color{red}{18}}",
            r"\boxed{6(3)}",
            r"\boxed{\text{Answer: } 18}",
            r"\boxed{\begin{aligned} x &= 18 \end{aligned}}",
            r"\boxed{16} Wait, that's wrong. Final answer: 18",
            r"\boxed{18}. Some get 9, but that is wrong.",
        ],
        [
            "The answer is log 18.",
            "So it is cos(18).",
            "The answer is twice 18.",
            "The answer is 18 times x.",
            "It is one hundred and eighteen.",
            "She gets 18 or more.",
            "So x \u2265 18.",
            "So x >= 18.",
            "So it is \u201318.",
            "So it is 18\u2153.",
            "Answer: 18 sixths",
            "Answer: 18 lakh",
            "Answer: 18\u4e07",
            "Answer: 18 (14)",
            "Answer: 18; maybe it is 14",
            "Answer:\n- 18\n- 14",
            r"\boxed{(15)(3)}",
            r"\boxed{18} Wait, that's wrong. Final answer: 16",
        ],
    ),
    "1": ([], ["Answer: one fifth", "It is one-third.", "Answer: one point five", "I need one more detail."]),
    "1000001": ([], [r"\boxed{1.00000\times10^6}"]),
    "5125": ([], [r"\boxed{(5,125)}"]),
    "(5,125)": ([r"\boxed{(5, 125)}"], [r"\boxed{5125}"]),
    r"\frac{5}{2}": (
        ["Answer: 5/2 (2.5)", r"\boxed{2\frac12}"],
        [r"\boxed{2(0.5)}", r"\boxed{\frac{5}{2} g}"],
    ),
    r"\frac{1}{2} m v^{2}": ([r"\boxed{\frac{mv^2}{2}}"], [r"\boxed{\frac12}"]),
    r"2 \pi L": ([r"\boxed{2L\pi}"], [r"\boxed{2\pi}"]),
    r"\frac{\pi}{3}": ([r"\boxed{\frac\pi3}", r"The answer is $\pi/3$ (about 1.05)."], []),
    r"\cot x": (["Answer: cot x"], []),
    "-2, 2": ([r"\boxed{x=\pm2}"], [r"\boxed{[-2,2)}", r"\boxed{\pm3}"]),
    r"1\pm\sqrt{19}": ([r"\boxed{x=1+\sqrt{19} \text{ or } x=1-\sqrt{19}}"], [r"\boxed{1+\sqrt{19}}"]),
    "(1,2),(2,1)": ([r"\boxed{(x,y)\in\{(1,2),(2,1)\}}"], []),
    r"\begin{pmatrix}1\\2\end{pmatrix}": ([r"\boxed{\begin{bmatrix}1\\[4pt]2\end{bmatrix}}"], []),
    "52_8": (["Answer: 52\u2088", "Answer: 52 (base 8)"], ["Answer: 52 (base 9)"]),
    r"25\%": (["Answer: a 25% increase"], []),
    "9.8 m/s^2": ([r"\boxed{9.8 \frac{\text{m}}{\text{s}^2}}"], [r"\boxed{9.8 \frac{\text{m}}{\text{s}}}"]),
    r"10 k\Omega": ([r"\boxed{10000\,\Omega}"], [r"\boxed{10\,\Omega}"]),
    "25 \u00b0C": (["Answer: 25 degrees Celsius"], []),
    "5 MeV": ([], ["So it is 5 TeV."]),
    "4:30 p.m.": ([r"\boxed{4{:}30\text{ p.m.}}"], []),
    "No": (["Therefore, no."], ["No, wait. She does. So yes."]),
    "True": (["The expression evaluates to **True**."], []),
    "c1ccccc1": (["Answer: `c1ccccc1`"], ["Answer: C1CCCCC1"]),
}
CHOICES = {
    "C": (
        ["The answer is C. The other answer is a distractor.", "\u7b54\u6848\uff1aC"],
        [
            "We can eliminate option C.",
            "Option C cannot be right.",
            "Argon does not fit.",
            "Answer: C or I think D",
        ],
    ),
    "A": (["I choose A since it fits."], ["Answer: N/A", "A: I don't know"]),
    "D": (["So we get 4."], ["So we get 3 + 4.", r"So it is \sqrt 4."]),
    "I": (["The answer is I because it is inert."], ["Answer: I, too, am unsure", "Hmm, I *think* so."]),
}


@pytest.mark.parametrize(
    ("question", "label", "response", "reward"),
    [
        (question, label, response, reward)
        for question, styles in (("Why?", STYLES), (GASES, CHOICES))
        for label, (rights, wrongs) in styles.items()
        for reward, responses in ((1, rights), (0, wrongs))
        for response in responses
    ],
)
def test_styles(question, label, response, reward):
    assert grade(response, label, question=question) == reward


@pytest.mark.parametrize("label", ["s[::-1]", "x = sorted(a)[::-1]", "SELECT 1;"])
def test_short_code_is_not_graded(label):
    assert grade("Answer: 1", label) is None


@pytest.mark.parametrize(
    "question",
    [
        "Write a single number on each face of a die. What is the largest sum?",
        r"Find $\boxed{\phantom{2}}$ if 3 more is 7.",
        "Let [[x]] be the floor of x. Find the result of [[4.5]].",
        "Dates are in the following format: MM/DD. How many are palindromes?",
        "Round your answer to an integer. Note: N is even.",
    ],
)
def test_a_mention_of_a_format_is_no_demand(question):
    assert r"\boxed{}" in instruction(problem("4", question), "auto")


@pytest.mark.parametrize(
    ("demand", "response"),
    [
        ("Put your final answer in **bold**.", "It is **4** after 5 steps."),
        ("Wrap your final answer in double square brackets.", "[[4]] of 5"),
        ("Write your answer as ANS=<number>", "ANS=4\n5"),
    ],
)
def test_a_demand_in_words(demand, response):
    assert instruction(problem("4", demand), "auto") == ""
    assert grade(response, "4", question=demand) == 1


@pytest.mark.parametrize(
    ("question", "answer", "label", "reward"),
    [
        ("Find the least root.", "x^2 - 3x + 2 = 0", "0", 0),
        ("Solve 2x = 6.", "2x = 6", "6", 0),
        ("Find $x^2 + y^2$.", "x^2+y^2 = 25", "25", 1),
        ("Add the roots.", "a_1 + a_2 = 3", "3", 1),
        ("What is the value?", "f(2n + 1) = 3", "3", 1),
        ("Convert to polar.", r"\left[3, \frac{\pi}{2}\right]", r"\left( 3, \frac{\pi}{2} \right)", 0),
        ("Convert to polar.", r"(3, \pi/2)", r"\left( 3, \frac{\pi}{2} \right)", 1),
    ],
)
def test_an_equation_is_not_its_right_side_nor_an_interval_a_point(question, answer, label, reward):
    assert grade(rf"\boxed{{{answer}}}", label, question=question) == reward


def test_a_sentence_of_several_amounts_may_end_by_naming_its_answer():
    response = "**Final Answer:** As $12 > $9, she will take the first, making a profit of $12"
    assert [grade(response, label) for label in ("12", "9")] == [1, 0]
