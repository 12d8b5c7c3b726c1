"""Images on real SGLang and with a real model in-process, against plain forward passes."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import tokenwin as tw
from tests.backends.client import scored
from tests.backends.test_local import all_at_once
from tests.fakes.plain_forward import PlainVision, top_k_measures
from tests.fakes.vision import QWEN_IMAGE, picture
from tests.live.servers import running_servers
from tokenwin.backends.protocol import ModelInput, SampleRequest, ScoreRequest

pytestmark = pytest.mark.filterwarnings("ignore:.*length limit", "ignore:.*scores missing")

SMOL_VLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
# Sides that Qwen does not resize: SGLang would do that with torchvision, and the reference with Pillow.
RED, BLUE, WIDE, CROP = picture("red"), picture("blue"), picture("green", 168, 56), picture("black", 84, 84)


@pytest.fixture(scope="module")
def qwen_url(tiny_qwen_vl, tmp_path_factory):
    options = ["--model-path", str(tiny_qwen_vl), "--mm-attention-backend", "sdpa", "--skip-server-warmup"]
    with running_servers(1, tmp_path_factory.mktemp("sglang"), options) as (url,):
        yield url


def problem(text, *images):
    columns = {"teacher_images": [CROP] * len(images)} if images else {}
    return tw.Problem([{"role": "user", "content": text}], images=list(images), image_columns=columns)


def test_a_run_on_sglang_agrees_with_plain_passes_and_the_null_experiment_is_all_ties(qwen_url, tiny_qwen_vl):
    problems = [problem("<image>What is it?", RED), problem("<image> or <image>?", WIDE, BLUE)]
    run = tw.score(
        student=qwen_url,
        teachers=["self"],
        contexts=["same_as_student", "privileged_image"],
        dataset=problems,
        n_samples_per_prompt=4,
        max_new_tokens=7,
        top_logprobs=3,
        score_chunk_tokens=4,
        seed=1,
    )
    assert tw.summary(run).set_index("context").tie_share["same_as_student"] == 1
    plain, errors = PlainVision(tiny_qwen_vl), []
    by_rollout = run.tokens().query("context == 'privileged_image'").groupby("rollout")
    placeholders, compared = plain.tokenizer.encode("<|image_pad|><|video_pad|>"), set()
    for rollout, tokens in by_rollout:
        text, ids = plain.tokenizer.decode(run.prompt_ids(rollout)), tokens.token_id.tolist()
        if set(ids) & set(placeholders):  # random weights do sample them, and SGLang would never answer
            assert tokens.delta.isna().all()
            continue
        compared.add(text)
        images = problems[text.count(QWEN_IMAGE) - 1].images
        student, teacher = (plain.distributions(text, shown, ids) for shown in (images, [CROP] * len(images)))
        expected = top_k_measures(student, teacher, 3) | {
            "student_logprob": student[np.arange(len(ids)), ids],
            "teacher_logprob": teacher[np.arange(len(ids)), ids],
        }
        errors += [np.abs(tokens[name].to_numpy() - values).max() for name, values in expected.items()]
        assert tokens.delta.abs().max() > 0.05
    assert len(compared) == len(problems)
    print("SGLang after images, largest difference:", max(errors))
    assert np.max(errors) < 1e-4


def test_sglang_keeps_ids_that_would_not_survive_decoding(qwen_url, tiny_qwen_vl):
    plain, text, response = PlainVision(tiny_qwen_vl), f"What is {QWEN_IMAGE}?", [64, 65, 220, 83, 71, 68, 12]
    assert plain.tokenizer.encode(plain.tokenizer.decode(response)) != response
    result = scored(SimpleNamespace(url=qwen_url), plain.tokenizer.encode(text), response, media=(WIDE,))
    assert result.logprob == pytest.approx(plain.logprobs(text, [WIDE], response), abs=1e-4)


@pytest.fixture(scope="module")
def smol_vlm(tmp_path_factory):
    """The real weights, with one tile for an image in place of 17, which a CPU would take long over."""
    from huggingface_hub import snapshot_download

    source = Path(snapshot_download(SMOL_VLM, allow_patterns=["*.json", "*.txt", "model.safetensors"]))
    folder = tmp_path_factory.mktemp("smol-vlm")
    for file in source.glob("*.json"):
        shutil.copy(file, folder)
    (folder / "model.safetensors").symlink_to(source / "model.safetensors")
    settings = folder / "preprocessor_config.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"do_image_splitting": False}))
    return folder


def test_smol_vlm_in_process_agrees_with_plain_passes_and_sees_the_colour(smol_vlm):
    plain = PlainVision(smol_vlm)
    asked = "<|im_start|>User:{}What colour is the circle?<end_of_utterance>\nAssistant:"
    prompts = [
        (asked.format("<image>"), (RED,)),
        (asked.format(" "), ()),
        (asked.format(" Look. <image>"), (BLUE,)),
    ]
    inputs = [ModelInput(np.array(plain.tokenizer.encode(text)), media) for text, media in prompts]
    response = np.array(plain.tokenizer.encode(" The circle is red."))
    requests = [
        *(ScoreRequest(prompt, response, 49280) for prompt in inputs),
        *(SampleRequest(prompt, 4, 1.0, 1.0, 0, frozenset()) for prompt in inputs[:2]),
    ]
    results = all_at_once(smol_vlm, requests)
    errors = [
        np.abs(result.logprob - plain.logprobs(*prompt, getattr(result, "ids", response))).max()
        for result, prompt in zip(results, prompts + prompts[:2], strict=True)
    ]
    print("SmolVLM in-process, largest difference:", max(errors))
    assert np.max(errors) < 1e-4
    assert results[0].logprob[3] > results[2].logprob[3] + 3  # " red"
