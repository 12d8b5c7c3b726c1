"""Each kind of label, what equals it, and what only looks as if it did."""

import pytest

from tests.scoring.grades import extracted, grade, problem
from tokenwin.scoring.grading.answer_format import instruction

# A label, answers that are right, and answers that are wrong.
ANSWERS = [
    ("4",
     ["4.0", "+4", "x = 4", "2 + 2 = 4", r"\sqrt{16}", r"\log_2 16", "four", r"4 \text{ cm}", "4cm", "2^2"],
     [r"4\sqrt{2}", "4x", "4 x", "4i", "4!", "4 pi", "4 million", "4 or more", "x > 4", "4, 5", "1 3",
      "4.001", r"\pm 4", "not 4", "4 squared", "x = 3 or x = 4", "3 or 4", "4 (or 5)", "2 + 2 = 5", "4t",
      "4^x"]),
    ("0", ["0.0", "-0", "zero", r"\sin \pi", r"0\%"], ["0.0000001", "10^{-200}", "x", "none"]),
    ("1000000",
     ["1,000,000", r"1\,000\,000", "10^6", "1 million", "1e6", r"1,\!000,\!000"],
     ["1,000,001", "1"]),
    (r"\$18.50",
     ["18.5", r"\$18.50", "18.50 dollars", "37/2", "18 1/2", r"18\frac{1}{2}"],
     ["18", "18.51", "-18.5"]),
    ("-5", ["\u22125", r"-\$5", "- 5"], ["5"]),
    (r"50\%", ["50", "50%", "0.5", "50 percent", r"\frac{1}{2}"], ["5", "0.5%", "51%"]),
    ("0.25", [r"25\%", ".25", "1/4", "0.25 or 1/4"], [r"0.25\%", "25", "0.3"]),
    ("1e-5",
     ["10^{-5}", "0.00001", r"1.0 \cdot 10^{-5}", "1E-05", "1 x 10^-5", "1\xd710\u207b\u2075"],
     ["1e-6", "1.4e-5", "0", "e - 5", "1"]),
    (r"1.6 \times 10^{-19}",
     ["1.6e-19", r"1.602 \times 10^{-19} \text{ C}", r"16 \times 10^{-20}"],
     ["1.7e-19", "1.61e-19", "1.6", "0", "1.6e19"]),
    ("9.8 m/s^2",
     ["9.8", r"9.8\,\mathrm{m/s^2}", r"9.81 \text{ m s}^{-2}", "9.8 meters per second squared"],
     ["9.8 m/s", "9.8 km/s^2", "9.9 m/s^2", "10"]),
    (r"5 \text{ cm}", ["5", "5cm", "5 centimetres", "0.05 m", "50 mm"], ["5 m", "5 kg", "5 cm^2", "50"]),
    (r"3 \mathrm{~m}", ["3m", "3 meters"], ["3 s"]),
    ("9 (pears)", ["9", "9 pears", "nine", "9 ripe pears"], ["8 pears", "9 plums", "pears"]),
    ("2.5 million", ["2,500,000", "2.5 million"], ["2.5", "2.5 billion"]),
    (r"90^\circ", ["90", "90 degrees", "90\xb0", r"90^{\circ}"], ["90 radians", "9"]),
    ("52_8", ["52_{8}", "52"], ["52_9", "25_8"]),
    (r"\frac{1}{3}",
     ["1/3", r"\frac13", "0.333333", "3^{-1}", r"0.\overline{3}", r"\frac{1}{3} \approx 0.33"],
     ["0.33", "0.333334", "3", "13"]),
    (r"\frac{1}{2^{2004}}", ["2^{-2004}"], [r"\frac{1}{2^{2005}}", "0"]),
    ("2^{200}", ["4^{100}"], ["2^{200}+1"]),
    (r"3\sqrt{13}",
     [r"\sqrt{117}", "3*sqrt(13)", "3\u221a13", r"3\sqrt{13} \text{ units}"],
     ["3", "13", "10.8"]),
    (r"\frac{\pi}{2}", ["pi/2", "\u03c0/2", r"0.5\pi"], ["2", r"\pi", "1.57"]),
    ("6 - 5i", ["-5i + 6", "6-5i"], ["6 + 5i", "6", "1"]),
    ("x^2 + 2x + 1", ["(x+1)^2", "f(x) = x^{2}+2x+1", "x**2 + 2*x + 1"], ["1", "(y+1)^2", "x^2 + 2x"]),
    ("p - q", ["-q + p"], ["q - p"]),
    (r"\frac{M}{m}", ["M/m"], [r"\frac{m}{M}", "1"]),
    (r"\sqrt{2 g h}", [r"\sqrt{2hg}", r"v = \sqrt{2gh}"], [r"\sqrt{2g}", r"\sqrt{gh}"]),
    (r"\frac{1}{2} m", [r"\frac{m}{2}", "0.5m"], ["m"]),
    ("10^{-30} x", [r"\frac{x}{10^{30}}"], [r"2 \cdot 10^{-30} x"]),
    ("6.022e23", ["6.02e23"], ["6.023e23", "6e23"]),
    ("3.00e8", ["2.998e8", "300000000"], ["300000001", "2.9e8"]),
    ("x = 2, y = 3", ["y = 3, x = 2", "2, 3", "(2, 3)"], ["x = 3, y = 2", "3, 2", "(3, 2)"]),
    ("x=5", ["5", "x = 5.0"], ["y = 5", "x = -5", "x^2 = 25", "x > 5"]),
    ("y = 2x + 3", ["y = 3 + 2x", "2x - y + 3 = 0", "2x+3"], ["y = 2x - 3", "3", "x = 2y + 3"]),
    ("x^2 + y^2 = 4", ["y^2 + x^2 = 4"], ["4", "x^2 + y^2 = 2", "x^2 - y^2 = 4"]),
    (r"x \le 3", [r"3 \ge x", r"x \leq 3", r"(-\infty, 3]"], ["x < 3", r"x \ge 3", "3", "x = 3"]),
    ("[0, 1)", [r"\left[0,1\right)", r"0 \le x < 1", r"x \in [0, 1)"], ["[0, 1]", "(0, 1)", "[0, 2)", "1"]),
    (r"(-\infty, 0) \cup (2, \infty)",
     [r"(2,\infty)\cup(-\infty,0)"],
     [r"(2, \infty)", r"(-\infty, 0] \cup (2, \infty)"]),
    (r"\{1, 2, 3\}", [r"\{3, 2, 1\}", "1, 2, 3"], [r"\{1, 2\}", r"\{1, 2, 4\}", "3"]),
    ("1,-2",
     ["-2, 1", "1 and -2", r"x = 1 \text{ or } x = -2", r"\{-2, 1\}"],
     ["1", "-2", "1, 2", "1, -2, 3"]),
    ("(3, 0.5)", [r"\left(3, \frac{1}{2}\right)", "(x, y) = (3, 0.5)"], ["(0.5, 3)", "3", "(3, 0.5000001)"]),
    ("(1, 2)", ["(1,2)"], ["(2, 1)", r"\{1, 2\}", "[1, 2]"]),
    ("[3, 1, 2]", ["[3,1,2]", "(3, 1, 2)"], ["[1, 2, 3]"]),
    (r"\begin{pmatrix} 1 & 2 \\ 3 & 0.5 \end{pmatrix}",
     [r"\begin{bmatrix}1&2\\3&\frac12\end{bmatrix}"],
     [r"\begin{pmatrix} 1 & 3 \\ 2 & 0.5 \end{pmatrix}", "0.5"]),
    (r"1 \pm \sqrt{2}", [r"1+\sqrt2, 1-\sqrt2"], [r"1 + \sqrt{2}"]),
    (r"\infty", ["\u221e", r"+\infty", "infinity"], [r"-\infty"]),
    (r"4:30 \text{ p.m.}", ["4:30 PM", "4:30pm", "4:30"], ["4:30 a.m.", "2:15 pm", "4", "30"]),
    ("3:4", ["3 : 4", r"\frac{3}{4}", "3 to 4"], ["4:3", "4"]),
    ("12/25/2020", ["12/25/2020."], ["12/20/2025", "6/25/1010"]),
    ("fig pear",
     ["Fig Pear", "fig, pear", r"\text{fig pear}"],
     ["pear fig", "fig", "gif pear", "fig pear plum"]),
    (r"\text{Evelyn}", ["evelyn", r"\textbf{Evelyn}"], ["Eveyln", "Evelyn or Carla", "not Evelyn"]),
    ("The Hague", ["Hague", "the hague"], ["The Hage"]),
    ("CC(=O)O", [r"\text{CC(=O)O}"], ["C(=O)OC", "CC(O)O"]),
    ("H2O", ["H_2O", r"\mathrm{H_{2}O}"], ["HO2", "2HO"]),
    ("C++", ["c++"], ["C", "C#"]),
    ("True", ["true", "yes"], ["False", "true or false", "not true"]),
    ("] ) >", ["])>"], [") ] >", "] )"]),
    ("(C)",
     ["C", "c", r"\textbf{(C)}", "Option C", "C)", r"\text{C. vitamin D}"],
     ["D", "C or D", "C, D", "CD", "not C", "C + 1", "C major"]),
    ("A, C", ["C, A", "A and C"], ["A", "A, B"]),
]  # fmt: skip


@pytest.mark.parametrize("marker", [r"So \boxed{%s}", "Answer: %s", "The answer is %s."])
@pytest.mark.parametrize(("label", "right", "wrong"), ANSWERS, ids=[row[0] for row in ANSWERS])
def test_answers(marker, label, right, wrong):
    assert [answer for answer in [label, *right] if grade(marker % answer, label) != 1] == []
    assert [answer for answer in wrong if grade(marker % answer, label) != 0] == []


PLANETS = "Which is nearest the Sun?\nA. Venus\nB. Mercury\nC. Earth\nD. None of these"
SUMS = r"What is 1/4 + 1/4? $\textbf{(A)}\ 2 \qquad\textbf{(B)}\ \frac{1}{2} \qquad\textbf{(C)}\ 4$"


@pytest.mark.parametrize("label", ["B", "(B)", "b", "B. Mercury", "Mercury"])
def test_a_choice_is_its_letter_or_its_text(label):
    right = [
        "B",
        "B. Mercury",
        "(B)",
        "Mercury",
        "The answer is B. Mercury.",
        "Answer: **B**",
        "It is Mercury.",
    ]
    right += [
        "The correct option is (B), since Venus is second.",
        r"\boxed{\text{mercury}}",
        "Answer: B, not A",
    ]
    right += ["A. Venus is second.\nB. Mercury is first.\n\nSo the answer is B.", "**B. Mercury**"]
    wrong = ["A", "Answer: B or C", "Answer: B. Venus", "Answer: Mercury or Venus", "The answer is not B."]
    wrong += ["A. Venus\nB. Mercury", r"\boxed{A} or \boxed{B}", "A planet.", "The answer is (A) and (B)."]
    assert [response for response in right if grade(response, label, question=PLANETS) != 1] == []
    assert [response for response in wrong if grade(response, label, question=PLANETS) != 0] == []


@pytest.mark.parametrize("label", ["B", r"\frac{1}{2}"])
def test_an_option_may_be_mathematics(label):
    answers = ["B", "0.5", r"\textbf{(B)}\ \frac{1}{2}", "(B) 1/2", "2", "C", r"\textbf{(C)}\ 4"]
    assert [grade(rf"\boxed{{{answer}}}", label, question=SUMS) for answer in answers] == [
        1,
        1,
        1,
        1,
        0,
        0,
        0,
    ]


def test_a_list_keeps_its_order_if_the_question_asks_for_one():
    assert grade("Answer: 3, 1, 2", "1, 2, 3", question="Sort 3, 1 and 2.") == 0
    words = "ant bee cat dog eel fox gnu hen"
    assert grade(f"Answer: {words}", words, question="Sort these: hen gnu fox eel dog cat bee ant") == 1


@pytest.mark.parametrize(
    ("response", "label", "answer", "reward"),
    [
        ("The car drives 80 miles in 2 hours.", "80", "80", 1),
        ("7 + 5 = 12", "12", "12", 1),
        ("So she makes $1,250.50 a week. I hope that helps!", "1250.5", "1,250.50", 1),
        ("It takes **12** days.", "12", "12", 1),
        ("It takes 12!", "12", "12", 1),
        ("A triangle has three sides.", "3", "three", 1),
        ("It is 5 or 7.", "7", "5 or 7", 0),
        ("It is 5 apples, or maybe 7.", "7", "5 apples, or maybe 7", 0),
        ("It is between 5 and 7.", "7", "5 and 7", 0),
        ("It is not 7.", "7", "not 7", 0),
        (r"The side is $4\sqrt{2}$.", "2", r"4\sqrt{2}", 0),
        ("It is x^2 + 1.", "1", "x^2 + 1", 0),
        ("There are 7 million.", "7", "7 million", 0),
        ("It is 5 m long.", "5 cm", "5 m", 0),
        ("Thus\n\\[\nx = \\frac{1}{2}\n\\]", "0.5", r"\frac{1}{2}", 1),
        (r"So the point is \( (3, -1) \).", "(3,-1)", "(3, -1)", 1),
        ("The roots are 1 and -2.", "-2, 1", "1 and -2", 1),
        ("Try the formula `=20+30`.", "50", None, 0),
        ("Let me check the answer is correct. She has 18.", "18", "18", 1),
        ("The answer is 5, because 2 + 3 = 5 and 5 < 9.", "5", "5", 1),
        ("The answer is 5. Or maybe 7.", "5", "5. Or maybe 7", 0),
        ("Answer: 7 (3 + 4 = 7)", "7", "7", 1),
        ("Answer: 3 hours and 20 minutes", "3", "3 hours and 20 minutes", 0),
        ("Answer: 5, not 7", "7", "5", 0),
        ("**Final Answer:** She makes $18 in 2 hours.", "18", "18", 1),
        ("Answer: Amy is 5 years older than Jo, so Jo is 9 - 5 = 4 years old.", "4", "4", 1),
        ("She pays $1500/month * 12 = $18,000/year. -jo2010", "18000", "18,000", 1),
        ("Answer: Let us see.\nThe answer is 5.", "5", "5", 1),
        ("It may be 5.\nAnswer: I do not know", "5", "I do not know", 0),
        (r"\boxed{\text{She makes 18 dollars}}", "18", "18", 1),
        ("### Final Answer\nThe total is:\n$$\n42\n$$", "42", "$$\n42\n$$", 1),
        ("#### 1. Add\nThat gives 9.\n#### 9", "9", "9", 1),
        ("#### Step 2\nThat gives 9.", "9", "9", 1),
        (r"$\boxed{5}$ or $\boxed{7}$", "7", r"\boxed{5}$ or $\boxed{7}", 0),
        (r"\boxed{1}, \boxed{-2}", "1,-2", r"\boxed{1}, \boxed{-2}", 1),
        ('{"answer": "C", "why": "it is 4"}', "C", "C", 1),
        ("The capital of France is Paris.", "Paris", "Paris", 1),
        ("Paris is the capital of France.", "Paris", "Paris", 1),
        ("The capital is not Paris.", "Paris", "not Paris", 0),
        ("The answer is John F. Kennedy. He won.", "John F. Kennedy", "John F. Kennedy", 1),
        ("Yes, it is. All birds have them.", "yes", "Yes", 1),
        ("Yes and no.", "yes", "Yes and no", 0),
        ("<|start|>assistant<|channel|>final<|message|>Answer: 5<|return|>", "5", "5", 1),
        ("\u00e9\u6f22 gives 4", "4", "4", 1),
        ("It is 4.<think>Or is it", "4", None, 0),
    ],
)
def test_answers_in_prose(response, label, answer, reward):
    question = "What is the capital of France? What is 20 + 30 in 2 hours?"
    found = extracted(response, label, question=question), grade(response, label, question=question)
    assert found == (answer, reward)


@pytest.mark.parametrize(
    ("demand", "marked"),
    [
        ("Reply in <answer> tags.", "<answer>5</answer>"),
        ('End with a line "Answer: ...".', "Answer: 5"),
        ('Output the final answer after "####".', "#### 5"),
        ('Finish with "the answer is (X)".', "So the answer is (5)."),
        ('End your reply with "FINAL: <number>".', "**FINAL**: 5"),
        ("Write your final answer after 'RESULT:'.", "RESULT: 5"),
        ("Give your answer after => on the last line.", "=> 5"),
        ("The last line must be of the form ANSWER: $ANSWER", "ANSWER: 5"),
        (
            "Reason in <steps></steps>, and put your answer in <solution></solution>.",
            "<solution>5</solution>",
        ),
        ("Give your final answer as [[number]].", "[[5]]"),
        ("Put the answer between <|begin_of_box|> and <|end_of_box|>.", "<|begin_of_box|>5<|end_of_box|>"),
        ('Show your choice in the answer field, e.g., "answer": "C".', '"answer": "5"'),
    ],
)
def test_the_format_that_a_prompt_demands_wins(demand, marked):
    question = f"What is 2 + 3? {demand}"
    assert instruction(problem("5", question), "auto") == instruction(problem("5", question), "boxed") == ""
    response = f"A guess: \\boxed{{4}}\n{marked}\nThat took 2 steps."
    assert [grade(response, label, question=question) for label in "54"] == [1, 0]
    assert grade(r"\boxed{5}", "5", question=question) == 1


def test_the_cue_that_ends_a_prompt_demands_no_marker():
    assert grade("Answer: first add 2.\n\\boxed{5}", "5", question="Question: 2 + 3?\nAnswer:") == 1


@pytest.mark.parametrize(
    ("question", "is_instructed"),
    [
        ("Which? Answer with the letter only.", False),
        ("Which? Respond in JSON.", False),
        ("Use this format:\nThought: ...\nAction: ...", False),
        ("Is it? Answer yes or no.", False),
        ("Express your answer as a common fraction.", True),
        ("Give your answer in the form a + bi.", True),
        ("Find the result if A = [1, 2] and N = X + 1.", True),
        ("She gives only one letter to each friend. How many are left?", True),
    ],
)
def test_a_prompt_with_a_format_of_its_own_gets_no_instruction(question, is_instructed):
    assert bool(instruction(problem("5", question), "auto")) == is_instructed


@pytest.mark.parametrize(
    "label",
    [
        "def add(a, b):\n    return a + b",
        "return sorted(xs)",
        "SELECT name FROM users",
        "get_weather(city='Oslo')",
        "ls -la",
        '{"name": "clock", "arguments": {}}',
        '["Paris", "City of Light"]',
        "[[1, 2], [3, 4]]",
        "<tool_call>clock</tool_call>",
        "Plants turn light into sugar.",
        "because the air scatters blue light more than it does red light",
        "It doubles, since $v = \\sqrt{2gh}$ and the height grows fourfold.",
    ],
)
def test_code_json_and_prose_are_neither_instructed_nor_graded(label):
    assert (instruction(problem(label), "auto"), grade(label, label)) == ("", None)
