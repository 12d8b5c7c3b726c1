"""PEFT adapters in-process, against peft's own forward pass."""

import importlib.util
import json
import shutil

import pytest

import tokenwin as tw
from tests.backends.test_architectures import write_family
from tests.fakes.adapters import write_adapter
from tests.fakes.models import CHAT_TEMPLATE, write_model, write_tokenizer
from tests.fakes.plain_forward import PlainForward
from tests.fakes.tiny import decode

pytestmark = pytest.mark.filterwarnings("ignore:.*length limit")
SMALL = {"contexts": ["same_as_student"], "dataset": ["Why?"], "max_new_tokens": 8}


@pytest.fixture
def adapter(tiny_model, tmp_path):
    return write_adapter(tmp_path / "tuned", tiny_model)


def configure(folder, file="adapter_config.json", **changes):
    (folder / file).write_text(json.dumps(json.loads((folder / file).read_text()) | changes))


def own_tokenizer(folder, **options):
    """As a trainer saves it: without the model's configs."""
    write_tokenizer(folder, **options)
    (folder / "config.json").unlink()
    (folder / "generation_config.json").unlink()


def assert_agrees(run, student, teacher):
    tokens = run.tokens()
    sent = run.prompt_ids(0), tokens.token_id.tolist()
    assert tokens.student_logprob.tolist() == pytest.approx(student.logprobs(*sent), abs=2e-4)
    assert tokens.teacher_logprob.tolist() == pytest.approx(teacher.logprobs(*sent), abs=2e-4)


@pytest.mark.filterwarnings("ignore:.*save_embedding_layers")
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"use_dora": True},
        {"target_modules": ["lm_head", "embed_tokens"]},
        {"modules_to_save": ["lm_head"]},
    ],
    ids=str,
)
def test_an_adapter_is_taught_by_its_base(tiny_model, tmp_path, settings):
    adapter = write_adapter(tmp_path / "tuned", tiny_model, **settings)
    run = tw.score(student=adapter, teachers=[tiny_model], **SMALL)
    assert_agrees(run, PlainForward(tiny_model, adapter), PlainForward(tiny_model))
    assert run.tokens().delta.abs().max() > 0.1
    student = run.provenance["student"]
    assert (student["label"], student["name"], student["base"]) == ("tuned", str(adapter), str(tiny_model))


@pytest.mark.parametrize("family", ["qwen3_vl", "mistral3"])
def test_an_adapter_may_be_of_a_vision_language_model(tmp_path, family):
    base = write_family(tmp_path / family, family)
    adapter = write_adapter(tmp_path / "tuned", base)
    run = tw.score(student=base, teachers=[adapter], **SMALL)
    assert_agrees(run, PlainForward(base), PlainForward(base, adapter))


@pytest.mark.slow
def test_the_weight_version_covers_the_base_the_adapter_and_its_scale(tmp_path):
    base = write_model(tmp_path / "base")
    adapter = write_adapter(tmp_path / "tuned", base)
    changes = [
        lambda: write_adapter(adapter, base, seed=1),
        lambda: configure(adapter, lora_alpha=3),
        lambda: write_model(base, seed=1),
    ]
    for number, change in enumerate(changes):
        options = {"student": adapter, "teachers": ["self"], "output": tmp_path / f"{number}.parquet"}
        for _ in range(2):  # the same weights resume
            tw.score(**options, **SMALL)
        change()
        with pytest.raises(tw.InputError, match="weight_version"):
            tw.score(**options, **SMALL)


def test_an_adapters_own_tokenizer_gives_the_prompt_and_its_base_the_end(tmp_path):
    base = write_model(tmp_path / "base", vocab_size=400)
    adapter = write_adapter(tmp_path / "tuned", base)
    own_tokenizer(adapter, template="Tuned. " + CHAT_TEMPLATE)
    run = tw.score(student=adapter, teachers=["self"], **SMALL | {"max_new_tokens": 24})
    ids = run.tokens().token_id.tolist()
    assert decode(base, run.prompt_ids(0)).startswith("Tuned. ")
    assert max(ids) >= 297  # the padding, of which the tokenizer does not know
    assert_agrees(run, *[PlainForward(base, adapter)] * 2)
    configure(base, "generation_config.json", eos_token_id=[ids[3]])
    ended = tw.score(student=adapter, teachers=["self"], **SMALL)
    assert ended.tokens().token_id.tolist() == ids[: ids.index(ids[3]) + 1]


@pytest.mark.filterwarnings("ignore:.*save_embedding_layers")
def test_an_adapter_may_add_tokens(tiny_model, tmp_path):
    from transformers import AutoModelForCausalLM

    grown = AutoModelForCausalLM.from_pretrained(tiny_model)
    grown.resize_token_embeddings(298, mean_resizing=False)
    grown.save_pretrained(tmp_path / "grown")
    adapter = write_adapter(
        tmp_path / "tuned", tmp_path / "grown", modules_to_save=["embed_tokens", "lm_head"]
    )
    configure(adapter, base_model_name_or_path=str(tiny_model))
    own_tokenizer(adapter, extra_tokens=["<new>"], template="<new>" + CHAT_TEMPLATE)
    run = tw.score(student=adapter, teachers=["self"], **SMALL)
    assert run.prompt_ids(0)[0] == 297
    assert_agrees(run, *[PlainForward(tmp_path / "grown", adapter)] * 2)


def test_a_config_beside_an_adapter_does_not_make_it_a_whole_model(tiny_model, adapter):
    shutil.copy(tiny_model / "config.json", adapter)
    run = tw.score(student=tiny_model, teachers=[adapter], **SMALL)
    assert_agrees(run, PlainForward(tiny_model), PlainForward(tiny_model, adapter))


def test_an_adapter_from_the_hubs_cache_is_known_by_its_commit(tiny_model, adapter, tmp_path, monkeypatch):
    from huggingface_hub import constants

    commit, repository = "c0ffee" * 6 + "c0de", tmp_path / "hub" / "models--lab--tuned"
    shutil.copytree(adapter, repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    run = tw.score(student=tiny_model, teachers=["lab/tuned"], **SMALL)
    assert_agrees(run, PlainForward(tiny_model), PlainForward(tiny_model, adapter))
    base_version = run.provenance["student"]["weight_version"]
    assert run.provenance["teachers"]["tuned"]["weight_version"] == f"{base_version}+{commit}"


@pytest.mark.filterwarnings("ignore:.*adapter keys")
@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"base_model_name_or_path": "/no/such/model"}, "base model of .*no folder /no/such/model.*Correct"),
        ({"base_model_name_or_path": None}, "names no base model"),
        ({"task_type": "SEQ_CLS"}, "is for SEQ_CLS"),
        ({"alora_invocation_tokens": [3]}, "sets alora_invocation_tokens"),
        ({"target_modules": ["q_proj", "v_proj", "o_proj"]}, "does not fit .*lacks .*o_proj"),
        ({"target_modules": ["q_proj"]}, "does not fit .*no layer for .*v_proj"),
        ({"target_modules": ["absent"]}, "does not fit"),
        ({"r": 2}, "does not fit"),
    ],
)
def test_an_adapter_that_would_not_give_its_own_values_is_refused(adapter, changes, words):
    configure(adapter, **changes)
    with pytest.raises(tw.InputError, match=words):
        tw.score(student=adapter, teachers=["self"], **SMALL)


def test_a_missing_peft_names_the_install_command(adapter, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name, *a: None if name == "peft" else find(name, *a)
    )
    with pytest.raises(tw.InputError, match=r'peft.*pip install ".\[local\]"'):
        tw.score(student=adapter, teachers=["self"], **SMALL)
