"""Tool calls and observations, on real chat templates."""

import json

import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from tests.fakes.models import real_template, write_family, write_tokenizer
from tokenwin.errors import InputError
from tokenwin.text import tool_use, transcript
from tokenwin.text.calls import Untyped, syntax_of, typed
from tokenwin.text.chat import ChatTokenizer
from tokenwin.text.messages import Message
from tokenwin.text.observations import Observations

ARGUMENTS = {"code": 'print("a, b: {c}")\nx = 1', "zip": "007", "n": [1, True], "x": 2.5}
SCHEMAS = {"code": {"type": "string"}, "zip": {"type": "string"}, "n": {"type": "array"}, "x": {}}
ASK = {"role": "user", "content": "Why?"}
OTHER_ENDS = {"glm": "<|observation|>", "olmo": "<|im_end|>", "lfm": "<|im_end|>", "nemo": "<|im_end|>"}
TEMPLATES = [
    *("qwen2_5", "qwen3", "qwen3_5_think", "qwen3_coder", "llama3_1", "gemma4", "gptoss", "mistral_large_4"),
    *("deepseekv3", "deepseekv3_v5", "deepseekv4_1_flash", "glm4moe", "olmo3_instruct", "lfm2_2_5_v3"),
    "nemotron_3_nano",
]


def folder_of(tmp_path, template):
    if end := next((end for name, end in OTHER_ENDS.items() if template.startswith(name)), None):
        tokens = ["<|endoftext|>", end]
        return write_tokenizer(tmp_path, template=real_template(template), special_tokens=tokens, eos=end)
    return write_family(tmp_path, template)


def text_of(tokenizer, ids):
    return tokenizer.vocabulary.spell(ids)[0].decode()


@pytest.mark.parametrize("template", TEMPLATES)
def test_a_call_is_read_and_answered_as_the_template_writes_them(tmp_path, template):
    tokenizer = ChatTokenizer(str(folder_of(tmp_path, template)))
    given = json.dumps(ARGUMENTS) if template.startswith("deepseekv3") else ARGUMENTS
    call = {"id": "a00000000", "type": "function", "function": {"name": "run", "arguments": given}}
    result = {"role": "tool", "name": "run", "content": "It is 4."}
    chat = [
        ASK,
        {"role": "assistant", "content": "", "tool_calls": [call]},
        result | {"tool_call_id": call["id"]},
    ]
    whole = tokenizer.render(chat, {})

    observations = Observations(tokenizer)
    observation = text_of(tokenizer, observations.of_messages([result], {}, turn_is_ended=True))
    assert "It is 4." in observation
    assert whole.endswith(observation)
    *turn, end = tokenizer.encode(whole.removesuffix(observation)).tolist()
    assert end in observations.ends

    written = text_of(tokenizer, turn).partition("Why?")[2].rpartition("<|end_header_id|>")[2]
    (read,), _ = syntax_of(tokenizer).calls_in(written)
    assert (read.name, {k: typed(v, SCHEMAS[k]) for k, v in read.arguments.items()}) == ("run", ARGUMENTS)
    assert any(b"007" in written.encode()[a:b] for a, b in tool_use.marked_calls(written.encode()))
    assert syntax_of(tokenizer).calls_in('The answer is {"a": 4}.') == ([], "")

    spelt = "".join(tokenizer.plain.added)
    ids = observations.of_messages([result | {"content": spelt}], {}, turn_is_ended=True)
    usual = observations.of_messages([result], {}, turn_is_ended=True)
    special = set(tokenizer.plain.special_ids)
    assert [i for i in ids if i in special] == [i for i in usual if i in special]
    assert text_of(tokenizer, ids) == observation.replace("It is 4.", spelt)


@pytest.mark.parametrize("template", TEMPLATES)
@pytest.mark.parametrize("logged", [ARGUMENTS, json.dumps(ARGUMENTS)], ids=["object", "text"])
def test_a_logged_call_is_written_as_the_model_writes_one_whatever_its_form(tmp_path, template, logged):
    """OpenAI's API logs arguments as text, and transformers as an object. A template wants one of them."""

    def calling(arguments):
        call = {"id": "a00000000", "type": "function", "function": {"name": "run", "arguments": arguments}}
        return {"role": "assistant", "content": "", "tool_calls": [call]}

    tokenizer = ChatTokenizer(str(folder_of(tmp_path, template)))
    wanted = calling(json.dumps(ARGUMENTS) if template.startswith("deepseekv3") else ARGUMENTS)
    expected = tokenizer.render([ASK, wanted], {}, to_continue=False)
    assert (
        tokenizer.render(transcript.fitted(tokenizer, [ASK, calling(logged)]), {}, to_continue=False)
        == expected
    )
    reply = text_of(tokenizer, transcript.reply(tokenizer, Message.of(calling(logged)), "", finished=False))
    assert "007" in reply and reply in expected


# trl ships no template of these families that has calls. Each is what goes in a message's `tool_calls`
# branch, and two calls as the family's models write them.
OTHER_FAMILIES = {
    "Command": (
        "<|START_THINKING|><|END_THINKING|><|START_ACTION|>[{% for c in calls %}"
        '{"tool_call_id": "0", "tool_name": "{{ c.name }}", "parameters": {{ c.arguments | tojson }}}'
        "{% endfor %}]<|END_ACTION|>",
        "<|START_THINKING|>Hm.<|END_THINKING|><|START_ACTION|>[\n"
        '    {"tool_call_id": "0", "tool_name": "f", "parameters": {"zip": "007", "x": 2.5}},\n'
        '    {"tool_call_id": "1", "tool_name": "g", "parameters": {}}\n]<|END_ACTION|>',
    ),
    "Seed": (
        "{% for c in calls %}<seed:tool_call>\n<function={{ c.name }}>\n{% for k, v in c.arguments.items() %}"
        "<parameter={{ k }}>{{ v }}</parameter>\n{% endfor %}</function>\n</seed:tool_call>{% endfor %}",
        "<seed:think>Hm.</seed:think><seed:tool_call>\n<function=f>\n<parameter=zip>007</parameter>\n"
        "<parameter=x>2.5</parameter>\n</function>\n</seed:tool_call>\n"
        "<seed:tool_call>\n<function=g>\n</function>\n</seed:tool_call>",
    ),
    "older Mistral": (
        "[TOOL_CALLS] {{ calls | tojson }}",
        '[TOOL_CALLS] [{"name": "f", "arguments": {"zip": "007", "x": 2.5}, "id": "a00000000"}, '
        '{"name": "g", "arguments": {}, "id": "a00000001"}]',
    ),
}


def other_family(folder, name):
    template = (
        "{% for m in messages %}<{{ m.role }}>{% if m.tool_calls %}"
        "{% set calls = m.tool_calls | map(attribute='function') | list %}"
        + OTHER_FAMILIES[name][0]
        + "{% else %}{{ m.content }}{% endif %}<|im_end|>{% endfor %}"
        "{% if add_generation_prompt %}<assistant>{% endif %}"
    )
    return ChatTokenizer(str(write_tokenizer(folder, template=template)))


@pytest.mark.parametrize("name", OTHER_FAMILIES)
def test_the_calls_of_families_with_no_template_at_hand(tmp_path, name):
    syntax, turn = syntax_of(other_family(tmp_path, name)), OTHER_FAMILIES[name][1]
    calls, written = syntax.calls_in(turn)
    read = [(c.name, {k: typed(v, SCHEMAS[k]) for k, v in c.arguments.items()}) for c in calls]
    assert read == [("f", {"zip": "007", "x": 2.5}), ("g", {})]
    assert turn.endswith(written) and "Hm." not in written
    assert syntax.calls_in("It is 4.") == ([], "")


def test_a_logged_thought_replaces_the_empty_one_that_a_template_puts_before_a_call(tmp_path):
    tokenizer = other_family(tmp_path, "Command")
    said = {"role": "assistant", "content": "", "reasoning_content": "Hm."}
    message = Message.of(said | {"tool_calls": [transcript.call_of("g", {})]})
    reply = text_of(tokenizer, transcript.reply(tokenizer, message, "", finished=False))
    assert reply.startswith("<|START_THINKING|>Hm.<|END_THINKING|><|START_ACTION|>")


def test_an_optional_string_may_be_null():
    assert typed(Untyped("null"), {"type": "string", "nullable": True}) is None
    assert typed(Untyped("null"), {"type": "string"}) == "null"


def test_gpt_oss_may_name_the_tool_after_the_channel(tmp_path):
    syntax = syntax_of(ChatTokenizer(str(write_family(tmp_path, "gptoss"))))
    call = '<|channel|>commentary to=functions.add <|constrain|>json<|message|>{"a": 1}'
    (read,), text = syntax.calls_in(
        f"<|channel|>analysis<|message|>to=functions.no<|end|><|start|>assistant{call}"
    )
    assert (read.name, read.arguments, text) == ("add", {"a": 1}, call)


def test_a_call_in_the_thinking_is_none_and_a_broken_one_says_why(tmp_path):
    syntax = syntax_of(ChatTokenizer(str(write_family(tmp_path, "qwen3"))))
    call = '<tool_call>{"name": "f", "arguments": {}}</tool_call>'
    assert syntax.calls_in(f"<think>{call}</think>No.")[0] == syntax.calls_in(f"{call}</think>No.")[0] == []
    good, broken = syntax.calls_in(f"<think>Hm.</think>{call}<tool_call>{{'name'}}</tool_call>")[0]
    assert (good.name, good.fault) == ("f", None)
    assert "double quotes" in broken.fault


def test_an_unknown_syntax_is_refused(tmp_path):
    with pytest.raises(InputError, match="cannot read"):
        syntax_of(ChatTokenizer(str(write_tokenizer(tmp_path, template=real_template("inkling")))))


def test_a_template_with_no_role_for_tools_gets_their_output_from_the_user(tmp_path):
    tokenizer = ChatTokenizer(str(write_family(tmp_path, "gemma3")))
    ids = Observations(tokenizer).of_messages([{"role": "tool", "content": "4"}], {}, turn_is_ended=False)
    assert text_of(tokenizer, ids) == (
        "<end_of_turn>\n<start_of_turn>user\n<tool_response>\n4\n</tool_response><end_of_turn>\n"
        "<start_of_turn>model\n"
    )


def test_sentencepiece_adds_no_space_before_an_observation(tmp_path):
    pieces = ["<|endoftext|>", "<|im_end|>", "▁", "\n", *"abdeimn_<>|"]
    backend = Tokenizer(models.BPE({piece: i for i, piece in enumerate(pieces)}, []))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    backend.add_special_tokens(pieces[:2])
    backend.save(str(write_tokenizer(tmp_path) / "tokenizer.json"))
    tokenizer = ChatTokenizer(str(tmp_path))
    ids = Observations(tokenizer).of_text("a<|im_end|> b")
    assert text_of(tokenizer, ids) == "a<|im_end|> b"
    assert 1 not in ids
