"""A long chat's contexts are those of rendering each one whole, under every template."""

import random

import pytest

from tests.fakes.models import FAMILY_TOKENS, real_template, write_family, write_tokenizer
from tests.fakes.trajectories import DESCRIBED_TOOLS, call
from tokenwin.errors import InputError
from tokenwin.text import growing, transcript
from tokenwin.text.chat import ChatTokenizer

TEMPLATES = (
    "qwen2_5 qwen3 qwen3_5_think qwen3_coder qwen3_thinking_2507 llama3_1 deepseekv3 deepseek_r1_distill "
    "gemma3 gemma4 gptoss mistral_v3 mistral_medium_3_5 phi3 glm4moe nemotron_3_nano lfm2 cohere2"
)


def tokenizer_for(folder, name):
    if name.startswith(tuple(FAMILY_TOKENS)):
        return ChatTokenizer(str(write_family(folder, name)))
    return ChatTokenizer(str(write_tokenizer(folder, template=real_template(name))))


def chat(turns, users, thinks, seed=0):
    """`users` and `thinks` are the chances that a user answers a turn, and that it has thinking."""
    chance, messages = random.Random(seed).random, [{"role": "user", "content": "6*7?"}]
    for i in range(turns):
        said = {"role": "assistant", "content": ""} | (
            {"reasoning_content": f"Hm {i}."} if chance() < thinks else {}
        )
        if chance() < users:
            messages += [said | {"content": f"It is {i}."}, {"role": "user", "content": f"And {i}?"}]
        else:
            result = {"role": "tool", "content": f"{i}", "name": "mul", "tool_call_id": f"a{i:08}"}
            messages += [said | {"tool_calls": [call(i, 7) | {"id": f"a{i:08}"}]}, result]
    return messages[:-1]


def until_rejected(texts):
    found = []
    try:
        for text in texts:
            found.append(text)
    except InputError as error:
        return found, str(error)
    return found, None


def assert_as_plain(tokenizer, messages, options):
    fitted = transcript.fitted(tokenizer, messages)
    plain = until_rejected(
        tokenizer.render(fitted[:end], options, DESCRIBED_TOOLS) for end in range(1, len(fitted), 2)
    )
    assert (
        until_rejected(transcript.contexts(tokenizer, messages[:1], messages[1:], DESCRIBED_TOOLS, options))
        == plain
    )
    ids = [ids.tolist() for ids in tokenizer.encode_alike(plain[0])]
    assert ids == [tokenizer.encode(text).tolist() for text in plain[0]]
    return len(ids)


@pytest.mark.parametrize("name", TEMPLATES.split())
def test_real_templates_give_the_same_ids(tmp_path, monkeypatch, name):
    monkeypatch.setattr(growing, "FEW_TURNS", 0)
    tokenizer = tokenizer_for(tmp_path, name)
    shapes = [(0, 1, {}), (1, 0, {}), (0.3, 0.5, {}), (0.3, 0.2, {}), (0.3, 0, {"enable_thinking": False})]
    compared = [
        assert_as_plain(tokenizer, chat(8, users, thinks, seed), options)
        for seed, (users, thinks, options) in enumerate(shapes)
    ]
    assert 8 in compared  # some templates take no tools, but none rejects everything


@pytest.mark.parametrize(
    "each",
    [
        "{{ loop.index }} {{ m.content }}",
        "{{ m.content if loop.revindex < 9 else 'forgotten' }}",
        "{{ raise_exception('too long') if loop.index > 20 else m.content }}",
    ],
)
def test_what_an_excerpt_cannot_show(tmp_path, each):
    template = f"{{% for m in messages %}}{each}<|im_end|>{{% endfor %}}"
    assert (
        assert_as_plain(ChatTokenizer(str(write_tokenizer(tmp_path, template=template))), chat(16, 1, 0), {})
        >= 10
    )


@pytest.mark.parametrize(("name", "users"), [("qwen3", 0), ("qwen2_5", 0.5), ("llama3_1", 0.5)])
def test_each_message_is_rendered_a_few_times_however_long_the_chat(tmp_path, monkeypatch, name, users):
    tokenizer, messages, sizes = tokenizer_for(tmp_path, name), chat(100, users, 1), []
    render = tokenizer.render
    monkeypatch.setattr(
        tokenizer, "render", lambda some, *a, **k: sizes.append(len(some)) or render(some, *a, **k)
    )
    assert len(list(transcript.contexts(tokenizer, messages[:1], messages[1:], DESCRIBED_TOOLS, {}))) == 100
    assert sum(sizes) < 6 * len(messages)  # 50 times, if each context were rendered whole
