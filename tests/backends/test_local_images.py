"""Images in-process, against a plain forward pass in which the model finds its own positions."""

import asyncio
import json
import shutil
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from tests.backends.test_architectures import TEXT
from tests.backends.test_local import all_at_once
from tests.fakes.models import SPECIAL_TOKENS, write_tokenizer
from tests.fakes.plain_forward import PlainVision
from tests.fakes.tiny import encode
from tests.fakes.vision import QWEN_IMAGE, SMOL_PLACEHOLDER, picture, token_id
from tokenwin.backends.local import Local
from tokenwin.backends.protocol import ModelInput, RequestFailed, SampleRequest, ScoreRequest
from tokenwin.text.pictures import Picture

RED, BLUE, WIDE = picture("red"), picture("blue"), picture("green", 150, 60)
# Unlike in length, in the number of images, in their sizes, and in their pixels alone.
PROMPTS = [
    ("What is {}?", (RED,)),
    ("What is {}?", (BLUE,)),
    ("The answer of the user is", ()),
    ("{}\n{} and the other, longer", (WIDE, RED)),
    ("a\n{}", (WIDE,)),
]
RESPONSE = np.array([64, 65, 220, 83, 71, 68, 12])  # decoded and encoded again, these ids would merge
plain_of = cache(PlainVision)


def write_gemma(folder):
    """Its image tokens attend to each other both ways, and its processor adds line breaks."""
    import torch
    import transformers

    names = {"boi_token": "<start_of_image>", "eoi_token": "<end_of_image>", "image_token": "<soft>"}
    write_tokenizer(
        folder, special_tokens=[*SPECIAL_TOKENS, *names.values()], think_tokens=(), extra_special_tokens=names
    )
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1}
    config = transformers.Gemma3Config(
        text_config=TEXT | {"vocab_size": 298, "head_dim": 8},
        vision_config=vision | {"image_size": 32, "patch_size": 8},
        mm_tokens_per_image=4,
        **{f"{name}_index": token_id(folder, token) for name, token in names.items()},
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForImageTextToText.from_config(config)
    model.model.multi_modal_projector.mm_input_projection_weight.data.normal_()  # it starts at 0
    model.save_pretrained(folder)
    kind = {"processor_class": "Gemma3Processor"}
    images = {"image_processor_type": "Gemma3ImageProcessor", "size": {"height": 32, "width": 32}}
    (folder / "preprocessor_config.json").write_text(json.dumps(kind | images))
    (folder / "processor_config.json").write_text(json.dumps(kind | {"image_seq_length": 4}))
    return folder


@pytest.fixture(scope="module", params=["qwen", "smol", "gemma"])
def model(request, tmp_path_factory):
    """Its folder, and each prompt's text and images."""
    if request.param == "gemma":
        folder, image = write_gemma(tmp_path_factory.mktemp("gemma")), "<start_of_image>"
    elif request.param == "qwen":
        folder, image = request.getfixturevalue("tiny_qwen_vl"), QWEN_IMAGE
    else:
        folder, image = request.getfixturevalue("tiny_smol_vlm"), SMOL_PLACEHOLDER
    return folder, [(text.replace("{}", image), media) for text, media in PROMPTS]


def prompt_of(folder, text, media):
    return ModelInput(np.array(encode(folder, text)), media)


def scoring(folder, text, media, response=RESPONSE, **options):
    return ScoreRequest(prompt_of(folder, text, media), response, 297, **options)


def sampling(folder, text, media, n=5):
    return SampleRequest(prompt_of(folder, text, media), n, 1.0, 1.0, n + 20, frozenset())


def test_scores_and_top_tokens_do_not_depend_on_batch_mates(model):
    folder, prompts = model
    chosen = np.arange(2 * len(RESPONSE)).reshape(-1, 2)
    requests = [scoring(folder, *prompt, top_k=3, chosen_ids=chosen) for prompt in prompts]
    results = all_at_once(folder, requests)
    for prompt, scored in zip(prompts, results, strict=True):
        whole = plain_of(folder).distributions(*prompt, RESPONSE)
        assert scored.logprob == pytest.approx(whole[np.arange(len(RESPONSE)), RESPONSE], abs=1e-4)
        assert scored.at_chosen_ids == pytest.approx(np.take_along_axis(whole, chosen, 1), abs=1e-4)
        assert scored.top_ids.tolist() == np.argsort(-whole)[:, :3].tolist()
    assert np.abs(results[0].logprob - results[1].logprob).max() > 0.01  # so the pixels were seen


def test_samples_are_drawn_as_from_a_plain_pass_while_other_prompts_are_scored_in_chunks(model):
    from tokenwin.backends.engine import Engine

    folder, prompts = model
    engine, plain = Engine(str(folder), trust_remote_code=False), plain_of(folder)
    engine._logit_rows = 3
    placeholder = Local(str(folder), trust_remote_code=False)._placeholders.image

    def ready(request):
        prompt = request.prompt
        return replace(request, prompt=engine.expand(prompt, placeholder) if prompt.media else prompt)

    requests = [ready(sampling(folder, *p, n)) for p, n in zip(prompts, (4, 1, 3, 2, 5), strict=True)]
    samples = {}
    for finished, other in zip(engine.sample(requests), prompts, strict=True):
        samples |= finished
        (scored,) = engine.score([ready(scoring(folder, *other))])
        assert scored["logprob"] == pytest.approx(plain.logprobs(*other, RESPONSE), abs=1e-4)
    for row, prompt in enumerate(prompts):
        ids, logprob, _ = samples[row]
        assert logprob == pytest.approx(plain.logprobs(*prompt, ids), abs=1e-4)


def test_kept_states_are_not_taken_for_those_after_another_image(tiny_qwen_vl):
    from tokenwin.backends.engine import Engine

    engine, image = (
        Engine(str(tiny_qwen_vl), trust_remote_code=False),
        token_id(tiny_qwen_vl, "<|image_pad|>"),
    )
    for media, options in (((RED,), {"top_k": 2}), ((BLUE,), {"chosen_ids": RESPONSE[:, None]})):
        request = scoring(tiny_qwen_vl, QWEN_IMAGE, media, **options)
        (scored,) = engine.score([replace(request, prompt=engine.expand(request.prompt, image))])
        expected = plain_of(tiny_qwen_vl).logprobs(QWEN_IMAGE, media, RESPONSE)
        assert scored["logprob"] == pytest.approx(expected, abs=1e-4)


def test_an_image_is_processed_once(tiny_qwen_vl):
    reads = []
    counted = Picture(RED.digest, 56, 56, lambda: reads.append(1) or RED.png())
    prompts = [(f"{text}{QWEN_IMAGE}", (counted,)) for text in ("a", "b c")]
    all_at_once(tiny_qwen_vl, [make(tiny_qwen_vl, *p) for p in prompts for make in (sampling, scoring)])
    assert len(reads) == 1


def test_a_model_that_was_loaded_for_text_alone_is_loaded_whole_for_an_image(
    tiny_qwen_vl, tiny_model, monkeypatch
):
    from tokenwin.backends import engine, loading

    def load(name, *rest, for_images=False):
        return loading.load(name if for_images else str(tiny_model), *rest)

    monkeypatch.setattr(engine, "load", load)
    (scored,) = all_at_once(tiny_qwen_vl, [scoring(tiny_qwen_vl, QWEN_IMAGE, (RED,))])
    assert scored.logprob == pytest.approx(
        plain_of(tiny_qwen_vl).logprobs(QWEN_IMAGE, (RED,), RESPONSE), abs=1e-4
    )


def outcomes(folder, requests):
    """Each result, or the kind of its failure."""

    async def work():
        local = Local(str(folder), trust_remote_code=False)
        calls = (local.score(r) if isinstance(r, ScoreRequest) else local.generate(r) for r in requests)
        return await asyncio.gather(*calls, return_exceptions=True), await local.describe()

    results, info = asyncio.run(work())
    return [r.failure.kind if isinstance(r, RequestFailed) else r for r in results], info


def test_a_bad_request_fails_alone(tiny_qwen_vl, tmp_path):
    folder = shutil.copytree(tiny_qwen_vl, tmp_path / "short")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 13}))
    image = token_id(folder, "<|image_pad|>")
    requests = [
        scoring(folder, QWEN_IMAGE, (RED,)),  # 6 tokens and 7
        sampling(folder, QWEN_IMAGE, (RED,), 50),
        scoring(folder, "a", (), np.array([5, image, 6])),  # after plain text it is a token like any other
        scoring(folder, f"a{QWEN_IMAGE}", (RED,)),
        sampling(folder, f"a{QWEN_IMAGE}", (WIDE,)),
        scoring(folder, QWEN_IMAGE, (RED,), np.array([5, image])),
        scoring(folder, QWEN_IMAGE, (RED, BLUE)),
        sampling(folder, QWEN_IMAGE, ()),
        scoring(folder, QWEN_IMAGE, (picture("red", 1000, 2),)),
    ]
    (scored, sample, after_text, *failures), info = outcomes(folder, requests)
    assert scored.logprob == pytest.approx(
        plain_of(tiny_qwen_vl).logprobs(QWEN_IMAGE, (RED,), RESPONSE), abs=1e-4
    )
    assert (len(sample.ids), sample.finish, len(after_text.logprob)) == (7, "length", 3)
    assert failures == [
        *["too long"] * 2,
        "placeholder in response",
        *["images do not match"] * 2,
        "image refused",
    ]
    assert (info.sees_images, info.image_token_id) == (True, image)


def test_a_text_model_sees_no_images(tiny_model):
    failures, info = outcomes(tiny_model, [scoring(tiny_model, "a", (RED,))])
    assert (failures, info.sees_images, info.image_token_id) == (["cannot see images"], False, None)
