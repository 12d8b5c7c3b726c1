"""What is checked, refused or warned of before any sampling."""

import pytest

import tokenwin as tw
from tests.fakes.models import CHAT_TEMPLATE, write_tokenizer
from tests.fakes.tiny import chat, decode


@pytest.fixture
def refused(score, student):
    def check(message, **options):
        with pytest.raises(tw.InputError, match=message):
            score(**options)
        assert not student.requests

    return check


def test_one_added_token_that_differs_makes_another_tokenizer(score, serve, tmp_path):
    one, other = (serve(write_tokenizer(tmp_path / name, extra_tokens=[f"<{name}>"])) for name in "ab")
    with pytest.warns(tw.TokenwinWarning, match="different tokenizers.*'<a>' in .* and '<b>' in"):
        assert "coverage" in tw.summary(score(student=one.url, teachers=[other.url]))


def test_a_clash_of_labels_asks_for_names(refused, serve):
    refused("called 'tiny-tokenizer'.*NAME=", teachers=[serve().url, serve().url])


def test_a_teacher_without_weights_is_found_out_first(refused, tiny_tokenizer):
    refused("holds no weights", teachers=[tiny_tokenizer])


def test_a_template_that_fails_on_a_later_problem_is_found_out_first(refused, serve, tmp_path):
    template = "{% if messages[0].role == 'system' %}{{ raise_exception('No system role') }}{% endif %}"
    teacher = serve(write_tokenizer(tmp_path, template=template + CHAT_TEMPLATE))
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Why?"}]
    refused("problem 1 .*No system role", teachers=[teacher.url], dataset=["Why?", {"messages": messages}])


def test_a_template_that_drops_the_hint_is_refused(refused, serve, tmp_path):
    template = CHAT_TEMPLATE.replace("message.content", "message.content.split('\\n')[0]")
    teacher = serve(write_tokenizer(tmp_path, template=template))
    options = {"contexts": ["answer_only"], "dataset": [{"question": "Why?", "answer": 7}]}
    refused("drops or rewrites the user message of answer_only", teachers=[teacher.url], **options)


def test_a_problem_without_an_answer_is_not_scored_without_its_hint(score):
    with pytest.warns(tw.TokenwinWarning) as caught:
        run = score(contexts=["answer_only"], dataset=["Why?", {"question": "How?", "answer": 0}])
    assert "1 of 2 problems" in str(caught[0].message)
    assert run.tokens().delta.isna().tolist() == [True] * 3 + [False] * 3


def test_a_different_eos_is_warned_of(score, serve, tmp_path):
    teacher = serve(write_tokenizer(tmp_path, eos="<|endoftext|>"))
    with pytest.warns(tw.TokenwinWarning, match="different EOS"):
        score(teachers=[teacher.url], dry_run=True)


def test_tokenizer_stands_in_for_paths_that_only_the_servers_have(score, student, serve, tiny_tokenizer):
    teacher = serve()
    for server in (student, teacher):
        server.model_path = server.tokenizer_path = "/only/there"
    with pytest.warns(tw.TokenwinWarning, match="are used instead"):
        assert tw.summary(score(teachers=[teacher.url], tokenizer=tiny_tokenizer)).n_tokens[0] == 6


@pytest.mark.parametrize(
    ("options", "thinking_is_off"),
    [
        ({}, [False, False]),
        ({"student_thinking": "off"}, [True, True]),
        ({"student_thinking": "off", "teacher_thinking": "on"}, [True, False]),
        ({"chat_template_kwargs": {"enable_thinking": False}}, [True, True]),
    ],
)
def test_thinking_reaches_the_template(score, tiny_tokenizer, options, thinking_is_off):
    run = score(**options)
    prompts = [decode(tiny_tokenizer, run.prompt_ids(0, teacher)) for teacher in (None, "self")]
    assert prompts == [chat("Why?") + "<think>\n\n</think>\n\n" * off for off in thinking_is_off]
