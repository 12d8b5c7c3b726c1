"""The in-process engine, against a plain transformers forward pass."""

import asyncio
import shutil
from dataclasses import replace

import numpy as np
import pytest

import tokenwin as tw
from tests.fakes.models import write_model
from tests.fakes.plain_forward import PlainForward
from tokenwin.backends.local import Local
from tokenwin.backends.protocol import ModelInput, SampleRequest, ScoreRequest

VOCAB_SIZE = 297
PROMPTS = [np.random.default_rng(n).integers(0, VOCAB_SIZE, n) for n in (1, 17, 5, 9)]
# Different lengths, so that rows leave the batch at different steps.
REQUESTS = [
    SampleRequest(ModelInput(prompt), length, 1.0, 1.0, seed, frozenset())
    for seed, (prompt, length) in enumerate(zip(PROMPTS, (12, 3, 1, 8), strict=True))
]
ARCHITECTURES = {
    # Caps its logits after the head, and attends within a window shorter than these sequences.
    "gemma2": {
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "head_dim": 8,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "final_logit_softcapping": 2.0,
        "sliding_window": 6,
    },
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 20},  # absolute positions
}


@pytest.fixture(scope="module", params=["llama", *ARCHITECTURES])
def any_model(request, tiny_model, tmp_path_factory):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    if request.param == "llama":
        return tiny_model
    shared = {"vocab_size": VOCAB_SIZE, "initializer_range": 0.4, "bos_token_id": 1, "eos_token_id": 1}
    config = AutoConfig.for_model(request.param, **shared, **ARCHITECTURES[request.param])
    folder = tmp_path_factory.mktemp(request.param)
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return folder


def all_at_once(folder, requests):
    async def work():
        model = Local(str(folder), trust_remote_code=False)
        try:
            return await asyncio.gather(
                *(model.score(r) if isinstance(r, ScoreRequest) else model.generate(r) for r in requests)
            )
        finally:
            await model.close()

    return asyncio.run(work())


def test_a_batch_of_mixed_lengths_scores_as_a_plain_pass_does(any_model):
    requests = [ScoreRequest(r.prompt, np.arange(r.max_new_tokens) + 40, VOCAB_SIZE) for r in REQUESTS]
    plain = PlainForward(any_model)
    for request, scored in zip(requests, all_at_once(any_model, requests), strict=True):
        assert scored.logprob == pytest.approx(plain.logprobs(request.prompt.ids, request.response), abs=1e-4)


def test_a_batch_may_mix_top_tokens_and_chosen_ids(any_model):
    response, given = np.arange(40, 43), np.array([[1, 2], [3, 4], [5, 5]])
    asked = [(3, None), (0, given), (VOCAB_SIZE, given[:, :1]), (0, None)]
    requests = [
        ScoreRequest(ModelInput(p), response, VOCAB_SIZE, *more)
        for p, more in zip(PROMPTS, asked, strict=True)
    ]
    plain = PlainForward(any_model)
    for request, scored in zip(requests, all_at_once(any_model, requests), strict=True):
        whole = plain.distributions(request.prompt.ids, response)
        assert (scored.top_ids is None) == (request.top_k == 0)
        assert (scored.at_chosen_ids is None) == (request.chosen_ids is None)
        if request.top_k:
            assert scored.top_logprob == pytest.approx(-np.sort(-whole)[:, : request.top_k], abs=1e-4)
            assert scored.top_logprob == pytest.approx(np.take_along_axis(whole, scored.top_ids, 1), abs=1e-4)
            assert scored.entropy == pytest.approx(-(np.exp(whole) * whole).sum(1), abs=1e-4)
        if request.chosen_ids is not None:
            expected = np.take_along_axis(whole, request.chosen_ids, 1)
            assert scored.at_chosen_ids == pytest.approx(expected, abs=1e-4)


def test_the_student_reads_a_response_once_for_every_teachers_top_tokens(tiny_model):
    from tokenwin.backends.engine import Engine

    engine, widths = Engine(str(tiny_model), trust_remote_code=False), []
    embeddings = engine._model.get_input_embeddings()
    embeddings.register_forward_pre_hook(lambda _, args: widths.append(args[0].shape[1]))
    response, chosen = np.arange(40, 43), np.array([[1, 2], [3, 4], [5, 5]])
    own = ScoreRequest(ModelInput(PROMPTS[2]), response, VOCAB_SIZE, 3)

    def passes(*requests):
        widths.clear()
        return engine.score(requests), sum(width > 1 for width in widths)

    assert passes(own)[1] == passes(own)[1] == passes(replace(own, chosen_ids=chosen))[1] == 1
    asked = [replace(own, top_k=0, chosen_ids=chosen, prompt=ModelInput(PROMPTS[i])) for i in (2, 1)]
    assert passes(asked[0])[1] == 0
    for request, values in zip(asked, passes(*asked)[0], strict=True):
        whole = PlainForward(tiny_model).distributions(request.prompt.ids, response)
        assert values["at_chosen_ids"] == pytest.approx(np.take_along_axis(whole, chosen, 1), abs=1e-4)


def test_logits_are_taken_in_slices(any_model):
    from tokenwin.backends.engine import Engine

    engine, rows = Engine(str(any_model), trust_remote_code=False), []
    engine._logit_rows = 4
    engine._head.register_forward_hook(lambda _, __, logits: rows.append(logits.numel() // logits.shape[-1]))
    response = np.arange(40, 51)
    (values,) = engine.score([ScoreRequest(ModelInput(PROMPTS[2]), response, VOCAB_SIZE)])
    assert values["logprob"] == pytest.approx(
        PlainForward(any_model).logprobs(PROMPTS[2], response), abs=1e-4
    )
    assert max(rows) == 4


def test_a_batch_samples_from_the_distributions_of_a_plain_pass(any_model):
    requests = [replace(request, temperature=0.7) for request in REQUESTS]
    plain = PlainForward(any_model)
    for request, sample in zip(requests, all_at_once(any_model, requests), strict=True):
        assert (len(sample.ids), sample.finish) == (request.max_new_tokens, "length")
        assert sample.logprob == pytest.approx(plain.logprobs(request.prompt.ids, sample.ids, 0.7), abs=1e-4)


def test_a_seed_draws_the_same_tokens_in_any_batch(any_model):
    *together, other_seed = all_at_once(any_model, [*REQUESTS, replace(REQUESTS[0], seed=99)])
    alone = [all_at_once(any_model, [request])[0] for request in REQUESTS]
    assert [s.ids.tolist() for s in together] == [s.ids.tolist() for s in alone]
    assert other_seed.ids.tolist() != together[0].ids.tolist()


@pytest.mark.parametrize("setting", [{"temperature": 0}, {"temperature": 1e-45}, {"top_p": 1e-9}], ids=str)
def test_greedy_settings_take_the_likeliest_token(tiny_model, setting):
    (sample,) = all_at_once(tiny_model, [replace(REQUESTS[0], **setting)])
    best = PlainForward(tiny_model).distributions(PROMPTS[0], sample.ids).argmax(1)
    assert sample.ids.tolist() == best.tolist()


def test_top_p_draws_from_the_fewest_tokens_that_reach_it(tiny_model):
    chances = np.exp(PlainForward(tiny_model).distributions(PROMPTS[2], [0])[0])
    best = np.argsort(-chances)[:3]
    top_p = float(chances[best].sum() - chances[best[-1]] / 2)
    requests = [
        SampleRequest(ModelInput(PROMPTS[2]), 1, 1.0, top_p, seed, frozenset()) for seed in range(600)
    ]
    drawn = np.array([sample.ids[0] for sample in all_at_once(tiny_model, requests)])
    assert set(drawn) == set(best)
    shares = [np.mean(drawn == token) for token in best]
    assert shares == pytest.approx(chances[best] / chances[best].sum(), abs=0.06)


def test_sampling_stops_at_eos_and_keeps_it(tiny_model):
    ids = all_at_once(tiny_model, REQUESTS[:1])[0].ids.tolist()
    (sample,) = all_at_once(tiny_model, [replace(REQUESTS[0], eos_ids=frozenset([ids[4]]))])
    assert (sample.ids.tolist(), sample.finish) == (ids[: ids.index(ids[4]) + 1], "stop")


def test_a_batch_that_runs_out_of_memory_is_halved(tiny_model, monkeypatch):
    from tokenwin.backends.engine import Engine

    roomy, forward = all_at_once(tiny_model, REQUESTS), Engine._forward

    def cramped(engine, choose, **inputs):
        if len(inputs["input_ids"]) > 1:
            raise RuntimeError("DefaultCPUAllocator: can't allocate memory")
        return forward(engine, choose, **inputs)

    monkeypatch.setattr(Engine, "_forward", cramped)
    scoring = [ScoreRequest(r.prompt, s.ids, VOCAB_SIZE) for r, s in zip(REQUESTS, roomy, strict=True)]
    for requests in (REQUESTS, scoring):
        for result, sample in zip(all_at_once(tiny_model, requests), roomy, strict=True):
            assert result.logprob == pytest.approx(sample.logprob, abs=1e-4)


@pytest.mark.filterwarnings("ignore:.*length limit")
def test_a_whole_run_in_process_agrees_with_plain_passes(tiny_model, tmp_path):
    other = write_model(tmp_path / "other", seed=1)
    run = tw.score(
        student=tiny_model,
        teachers=["self", other],
        contexts=["same_as_student"],
        dataset=["Why?", "What is the answer of the user?"],
        temperature=0.7,
        max_new_tokens=10,
    )
    plain = {"self": PlainForward(tiny_model), "other": PlainForward(other)}
    groups = run.tokens().groupby(["rollout", "teacher"], observed=True)
    assert len(groups) == 4
    assert run.provenance["student"]["dtype"] == "float32"
    for (rollout, teacher), tokens in groups:
        sent = run.prompt_ids(rollout), tokens.token_id.tolist()
        assert tokens.student_logprob.tolist() == pytest.approx(plain["self"].logprobs(*sent), abs=1e-4)
        assert tokens.teacher_logprob.tolist() == pytest.approx(plain[teacher].logprobs(*sent), abs=1e-4)


def test_missing_weights_are_not_filled_with_random_ones(tiny_model, tmp_path):
    from safetensors.torch import load_file, save_file

    folder = shutil.copytree(tiny_model, tmp_path / "partial")
    weights = load_file(tiny_model / "model.safetensors")
    del weights["lm_head.weight"]
    save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})
    with pytest.raises(tw.InputError, match=r"lacks .*lm_head\.weight"):
        all_at_once(folder, REQUESTS)


def test_a_hub_model_is_loaded_at_the_commit_that_is_recorded(tiny_model, tmp_path, monkeypatch):
    import huggingface_hub
    from transformers import AutoModelForCausalLM

    cached, asked = shutil.copytree(tiny_model, tmp_path / "c0ffee"), []
    load = AutoModelForCausalLM.from_pretrained

    def from_the_hub(name, revision, **options):
        asked.append((name, revision))
        return load(cached, **options)

    async def work():
        model = Local("lab/model", trust_remote_code=False)
        return await model.describe(), await model.generate(REQUESTS[2])

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda model, name: str(cached / name))
    monkeypatch.setattr(AutoModelForCausalLM, "from_pretrained", from_the_hub)
    assert {result.weight_version for result in asyncio.run(work())} == {"c0ffee"}
    assert asked == [("lab/model", "c0ffee")]
