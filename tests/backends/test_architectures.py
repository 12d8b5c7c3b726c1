"""Tiny random models of families that need care in-process, against a plain forward pass."""

import numpy as np
import pytest

import tokenwin as tw
from tests.backends.test_local import VOCAB_SIZE, all_at_once
from tests.fakes.models import write_tokenizer
from tests.fakes.plain_forward import PlainForward
from tokenwin.backends.protocol import ModelInput, SampleRequest, ScoreRequest

pytestmark = pytest.mark.filterwarnings("ignore:.*length limit")

SWITCH = 16  # the length beyond which the RoPE changes
BASICS = {
    "vocab_size": VOCAB_SIZE,
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "initializer_range": 0.4,
    "bos_token_id": 1,
    "eos_token_id": 1,
    "pad_token_id": 0,
}
TEXT = BASICS | {"intermediate_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2}
THREE_AXES = TEXT | {"head_dim": 8, "rope_scaling": {"rope_type": "default", "mrope_section": [2, 1, 1]}}
QWEN_VISION = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 32}
IMAGE_IDS = {"vision_start_token_id": 41, "image_token_id": 42, "video_token_id": 43}  # among those scored
FAMILIES = {
    "phi3": TEXT
    | {
        "max_position_embeddings": 128,
        "original_max_position_embeddings": SWITCH,
        "rope_scaling": {"type": "longrope", "short_factor": [1.0] * 4, "long_factor": [2.0, 4.0, 6.0, 8.0]},
    },
    "llama": TEXT
    | {"max_position_embeddings": SWITCH, "rope_scaling": {"rope_type": "dynamic", "factor": 4.0}},
    "mistral3": {
        "text_config": TEXT | {"model_type": "mistral", "head_dim": 8},
        "vision_config": {"hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1},
        "image_token_index": 42,
    },
    "qwen2_5_vl": {"text_config": THREE_AXES, "vision_config": QWEN_VISION, **IMAGE_IDS},
    "qwen3_vl": {
        "text_config": THREE_AXES,
        "vision_config": QWEN_VISION | {"deepstack_visual_indexes": [0]},
        **IMAGE_IDS,
    },
    "mamba": BASICS,
    "falcon_mamba": BASICS | {"use_bias": True},  # which lets padding into the state
    "mamba2": BASICS | {"num_heads": 4, "head_dim": 16, "n_groups": 1, "state_size": 8, "chunk_size": 8},
    "rwkv": BASICS,  # ignores the attention mask
}
# Prompt and response: short of the switch, up to it, one past it, across it, and beyond it from the start.
LENGTHS = [(30, 5), (3, 4), (10, 6), (9, 8), (12, 12), (1, 20), (18, 3)]
PROMPTS = [np.random.default_rng(n).integers(0, VOCAB_SIZE, n) for n, _ in LENGTHS]


def write_family(folder, family, **settings):
    import copy

    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

    config = AutoConfig.for_model(family, **copy.deepcopy(FAMILIES[family] | settings))
    kind = AutoModelForImageTextToText if "vision_config" in FAMILIES[family] else AutoModelForCausalLM
    torch.manual_seed(0)
    model = kind.from_config(config)
    with torch.no_grad():  # biases start at 0, which would hide padding that leaks
        for name, values in model.named_parameters():
            if name.endswith(".bias") or family == "rwkv":
                values.add_(torch.randn_like(values) * 0.1)
    model.save_pretrained(write_tokenizer(folder))
    return folder


@pytest.fixture(scope="module", params=FAMILIES)
def folder(request, tmp_path_factory):
    return write_family(tmp_path_factory.mktemp(request.param) / request.param, request.param)


def test_a_score_does_not_depend_on_its_batch_mates(folder):
    requests = [
        ScoreRequest(ModelInput(prompt), np.arange(n) + 40, VOCAB_SIZE)
        for prompt, (_, n) in zip(PROMPTS, LENGTHS, strict=True)
    ]
    plain = PlainForward(folder)
    for request, scored in zip(requests, all_at_once(folder, requests), strict=True):
        assert scored.logprob == pytest.approx(plain.logprobs(request.prompt.ids, request.response), abs=2e-4)


def test_each_token_is_drawn_as_from_a_plain_pass_over_what_precedes_it(folder):
    requests = [
        SampleRequest(ModelInput(prompt), n, 1.0, 1.0, n, frozenset())
        for prompt, (_, n) in zip(PROMPTS, LENGTHS, strict=True)
    ]
    plain = PlainForward(folder)
    for request, sample in zip(requests, all_at_once(folder, requests), strict=True):
        ids = sample.ids.tolist()
        expected = [
            plain.next_logprobs([*request.prompt.ids, *ids[:i]])[token] for i, token in enumerate(ids)
        ]
        assert len(ids) == request.max_new_tokens
        assert sample.logprob == pytest.approx(expected, abs=2e-4)


def test_scoring_between_two_sampling_steps_disturbs_neither(folder):
    from tokenwin.backends.engine import Engine

    engine, plain = Engine(str(folder), trust_remote_code=False), PlainForward(folder)
    request = SampleRequest(ModelInput(PROMPTS[-1]), 4, 1.0, 1.0, 0, frozenset())
    ((alone, values, _),) = list(engine.sample([request]))[-1].values()
    steps = engine.sample([request])
    for prompt in (PROMPTS[0], PROMPTS[4], PROMPTS[1], PROMPTS[0]):
        finished = next(steps)
        (scored,) = engine.score([ScoreRequest(ModelInput(prompt), np.arange(4), VOCAB_SIZE)])
        assert scored["logprob"] == pytest.approx(plain.logprobs(prompt, np.arange(4)), abs=2e-4)
    assert finished[0][0].tolist() == alone.tolist()
    assert finished[0][1] == pytest.approx(values, abs=1e-5)


@pytest.mark.parametrize("family", ["phi3", "mistral3", "qwen2_5_vl", "qwen3_vl", "mamba"])
def test_a_whole_run_agrees_with_plain_passes(tmp_path, family):
    folder = write_family(tmp_path / family, family)
    run = tw.score(
        student=folder,
        teachers=["self"],
        contexts=["same_as_student"],
        dataset=["Why?", "What is the answer of the user?"],
        max_new_tokens=6,
    )
    plain = PlainForward(folder)
    assert len(run) == 2
    for rollout, tokens in run.tokens().groupby("rollout"):
        expected = plain.logprobs(run.prompt_ids(rollout), tokens.token_id.tolist())
        assert tokens.student_logprob.tolist() == pytest.approx(expected, abs=2e-4)
        assert tokens.teacher_logprob.tolist() == pytest.approx(expected, abs=2e-4)


def test_a_switch_of_the_rope_inside_the_probe_is_not_taken_for_noise(tmp_path):
    folder = write_family(tmp_path, "phi3", original_max_position_embeddings=80)
    run = tw.score(
        student=folder, teachers=["self"], contexts=["same_as_student"], dataset=["Why?"], max_new_tokens=2
    )
    assert run.provenance["noise_floor"] < 1e-3
