"""The built-in contexts and the user's own, by the prompt that the teacher gets."""

import re

import pytest

import tokenwin as tw
from tests.fakes.tiny import chat, decode
from tests.scoring.ungraded import ungraded  # noqa: F401
from tokenwin.text.plain_hint import PlainHint

pytestmark = [
    pytest.mark.filterwarnings("ignore::tokenwin.TokenwinWarning"),
    pytest.mark.usefixtures("ungraded"),
]

BOXED = "\n\nPut your final answer in \\boxed{}."
PROBLEM = {"question": "Why?", "answer": "7", "solution": "3+4=7", "metadata": {"pi_instruction": "Add."}}
OTHER = {"question": "How?", "answer": "9", "solution": "4+5=9"}
ANSWER = "\n\nThe correct final answer is {}. Reach it by your own reasoning."
SOLUTION = "\n\nHere is a reference solution:\n{}\n\nNow solve the problem by your own reasoning."


@pytest.fixture
def prompts(score, tiny_tokenizer):
    """The teacher's prompts, in the order of rollouts and contexts."""

    def get(*contexts, dataset=(PROBLEM,), **options):
        run = score(contexts=list(contexts), dataset=list(dataset), **options)
        scored = run.tokens().dropna(subset="delta")[["rollout", "context"]].drop_duplicates().to_numpy()
        return [decode(tiny_tokenizer, run.prompt_ids(i, "self", context)) for i, context in scored]

    return get


def test_each_built_in_prompt_keeps_the_system_prompt_and_earlier_turns(prompts):
    turns = [("system", "Be kind."), ("user", "Hi"), ("assistant", "Yes?"), ("user", "Why?")]
    problem = {k: v for k, v in PROBLEM.items() if k != "question"}
    problem["messages"] = [{"role": role, "content": text} for role, text in turns]
    expected = {
        "same_as_student": ("", ""),
        "answer_only": (ANSWER.format(7), ""),
        "full": (SOLUTION.format("3+4=7"), ""),
        "masked_reasoning": (SOLUTION.replace(":", ", with parts masked:").format(" [MASK]" * 5), ""),
        "hidden_think": ("", "<think>\nI have worked this out, and the final answer is 7.\n</think>\n\n"),
        "hidden_think_full": ("", "<think>\n3+4=7\n</think>\n\n"),
        "pi": ("\n\nAdd.", ""),
        "conciseness": ("\n\nBe brief: give only the steps that are needed, and do not repeat yourself.", ""),
        "other_solution": (SOLUTION.format("4+5=9"), ""),
    }
    earlier = "".join(f"<|im_start|>{role}\n{text}<|im_end|>\n" for role, text in turns[:-1])
    assert prompts(*expected, dataset=[problem, OTHER], max_problems=1, mask_ratio=1) == [
        earlier + chat(f"Why?{hint}{BOXED}") + prefill for hint, prefill in expected.values()
    ]


def test_aliases_are_stored_under_their_canonical_names(score):
    run = score(contexts=["noanswer", "answeronly", "answer_only"], dataset=[PROBLEM])
    assert tw.summary(run).context.tolist() == ["same_as_student", "answer_only"]


def test_masking_hides_its_share_of_tokens_by_the_seed(prompts):
    dataset = [{"question": "Why?", "solution": "0123456789" * 4}]  # a token per digit
    first, again, other = (
        prompts("masked_reasoning", dataset=dataset, mask_ratio=0.25, seed=seed)[0] for seed in (0, 0, 1)
    )
    assert first == again != other
    assert first.count("[MASK]") == other.count("[MASK]") == 10
    assert re.fullmatch(first.split("\n")[4].replace(" [MASK]", "."), "0123456789" * 4)


def test_a_wrong_answer_is_wrong_and_of_the_same_form(prompts):
    forms = {
        "0": r"[1-9]",
        "1,000": r"(?!1,000)[\d,]+",
        r"\frac{1}{2}": r"\\frac\{[2-9]\}\{2\}",
        "x_1 = 5": r"x_1 = [^5]",
        "(B)": r"\([ACD]\)",
        r"\text{Yes}": r"\\text\{No\}",
    }
    found = prompts("wrong_answer", dataset=[{"question": "Why?", "answer": a} for a in forms])
    for prompt, form in zip(found, forms.values(), strict=True):
        assert re.search(ANSWER.format(form), prompt)


def test_another_spelling_of_the_answer_is_no_wrong_answer(prompts):
    dataset = [{"question": "Who?", "answer": answer} for answer in ("Eve", r"\text{eve}", "$Eve$.")]
    with pytest.raises(tw.InputError, match="no wrong answer"):
        prompts("wrong_answer", dataset=dataset)


def test_controls_are_the_same_in_any_draw(prompts):
    sizes = (1, 30, 3, 33)
    dataset = [{"question": f"Q{n}", "answer": 100 * n, "solution": "z" * n} for n in sizes]
    options = {"dataset": dataset}
    whole = prompts("wrong_answer", "other_solution", **options)
    assert [prompt.count("z") for prompt in whole[1::2]] == [3, 33, 1, 30]
    drawn = prompts("wrong_answer", "other_solution", max_problems=2, shuffle=True, **options)
    assert len(drawn) == 4
    assert set(drawn) < set(whole)


@pytest.mark.parametrize("empty", [None, "", " "])
def test_a_problem_without_its_hint_gets_a_missing_score_with_the_reason(score, empty):
    dataset = [{"question": "Why?", "metadata": {"pi_instruction": hint}} for hint in (empty, "Add.")]
    with pytest.warns(tw.TokenwinWarning, match="1 of 2 problems"):
        tokens = score(contexts=["pi"], dataset=dataset).tokens()
    assert tokens.delta.isna().tolist() == [True] * 3 + [False] * 3
    assert tokens.reason[0].startswith("no metadata.pi_instruction")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_template_file_as_people_save_it(prompts, tmp_path, encoding):
    path = tmp_path / "my hint.j2"
    path.write_bytes(
        "{{ question }}\r\né <{{ metadata['a-b'] }}> \\boxed{ {{- solution -}} }\r\n".encode(encoding)
    )
    dataset = [{"question": "{{ 1 }}", "solution": "S", "metadata": {"a-b": "&"}}]
    assert prompts(f"mine={path}", dataset=dataset) == [chat("{{ 1 }}\né <&> \\boxed{S}")]


@pytest.mark.parametrize(
    ("context", "name", "hint"),
    [
        ("It is 56.", "It is 56.", "It is 56."),
        ("8 * 7 = 56", "8 * 7 = 56", "8 * 7 = 56"),
        ("a=So x=3/4", "a", "So x=3/4"),
        ({"a": "3:4"}, "a", "3:4"),
        ({"a": "Add.\nUse \\boxed{answer}."}, "a", "Add.\nUse \\boxed{answer}."),
        ({"a": "long " * 2000}, "a", "long " * 2000),
    ],
    ids=range(6),
)
def test_plain_text_is_a_hint(score, tiny_tokenizer, context, name, hint):
    run = score(contexts=[context], dataset=[PROBLEM])
    assert decode(tiny_tokenizer, run.prompt_ids(0, "self", name)) == chat(f"Why?\n\n{hint}{BOXED}")


def test_a_plain_hint_is_never_a_template_a_function_or_a_file(prompts, tmp_path):
    (path := tmp_path / "hint.j2").write_text("Add.\n")
    texts = ["{{ answer }} {% raw %}{#", "json:dumps", str(path), "answer_only"]
    found = prompts(*((f"h{i}", PlainHint(text)) for i, text in enumerate(texts)), {"file": path, "no": ""})
    assert found == [*(chat(f"Why?\n\n{text}{BOXED}") for text in (*texts, "Add.")), chat(f"Why?{BOXED}")]


def test_long_hints_with_one_start_get_their_own_names(prompts):
    assert len(set(prompts(*("So it goes. " * 5 + end for end in "ab")))) == 2


def test_a_function_returns_messages_a_prefill_or_ids(prompts, tiny_tokenizer):
    def edited(problem):
        problem.messages[-1]["content"] += " Hm."
        return problem.messages

    functions = {
        "edited": edited,
        "prefill": lambda problem: "So ",
        "reply": lambda problem: [*problem.messages, {"role": "assistant", "content": "So "}],
        "ids": lambda problem: [40, 41],
    }
    assert prompts(functions, dataset=["Why?"]) == [
        chat("Why? Hm."),
        chat("Why?") + "So ",
        chat("Why?") + "So ",
        decode(tiny_tokenizer, [40, 41]),
    ]


def test_a_function_in_a_file_may_import_its_neighbour(prompts, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path / "elsewhere")  # restores sys.path afterwards
    (tmp_path / "hint_wording.py").write_text("START = 'So '")
    (tmp_path / "mine.py").write_text("import hint_wording\ndef hint(problem): return hint_wording.START")
    assert prompts(f"mine={tmp_path}/mine.py:hint", dataset=["Why?"]) == [chat("Why?") + "So "]


def test_ids_beyond_the_vocabulary_are_never_sent(score, student):
    tokens = score(contexts={"mine": lambda problem: [5, 10**6]}).tokens()
    assert tokens.reason.str.startswith("unknown token").all()
    assert not student.crashed


@pytest.mark.parametrize(
    ("contexts", "message"),
    [
        (["answer_only"], "no answer: .*answer_key="),
        (["masked_reasoning"], "no solution"),
        (["pi"], "no metadata.pi_instruction"),
        (["answer-only"], "no context 'answer-only'.*answer_only"),
        (["Answer only"], "no context 'Answer only'"),
        (["full,pi"], "no context 'full,pi'"),
        (["my hint.j2"], "no context 'my hint.j2'.*NAME=FILE"),
        ({"a": "./hints/first"}, "first does not exist"),
        (["mine=absent.j2"], "absent.j2 does not exist"),
        (["full={{ question }}"], "cannot be called 'full'"),
        (["noanswer={{ question }}"], "cannot be called 'noanswer'"),
        (["a={{ question }}", "a={{ question }}!"], "Two contexts are called 'a'"),
        (["a={{ qestion }}"], "uses 'qestion'.*question"),
        (["a={{ question }}{{ metadata['a-b'] }}"], "no metadata.a-b"),
        (["a=\n\\boxed{{{ answer }}}"], "line 2, is not valid Jinja"),
        (["a={{ question | shout }}"], "not valid Jinja.*shout"),
        (["a={question}\n{answer}"], "double braces"),
        (["a={{ question.__class__.__name__ }}"], "unsafe"),
        (["a=json:absent"], "json has no function absent"),
        ({"a": lambda problem: 1 / 0}, "problem 0.*ZeroDivisionError"),
        ({"a": lambda problem: [1.5]}, "messages, text that .* or token ids"),
        ({"a": lambda problem: None}, "no hint"),
        ({"a": lambda problem: ""}, "no hint"),
    ],
)
def test_a_context_that_cannot_work_stops_preflight(score, student, tmp_path, contexts, message):
    (dataset := tmp_path / "problems.jsonl").write_text('{"question": "Why?"}\n')
    with pytest.raises(tw.InputError, match=message):
        score(contexts=contexts, dataset=dataset)
    assert not student.requests


def test_a_template_without_the_question_is_warned_of(score):
    with pytest.warns(tw.TokenwinWarning, match="will not see the question"):
        score(contexts=["a=It is {{ answer }}."], dataset=[PROBLEM], dry_run=True)
