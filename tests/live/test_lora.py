"""A LoRA adapter on a real server, against peft's own forward pass."""

import numpy as np
import pytest

import tokenwin as tw
from tests.fakes.adapters import write_adapter
from tests.fakes.plain_forward import PlainForward
from tests.fakes.recorded import RECORDED_MODEL
from tests.live.servers import running_router, running_servers

pytestmark = pytest.mark.filterwarnings("ignore:.*length limit")


@pytest.fixture(scope="module")
def adapter(tmp_path_factory):
    layers = ["q_proj", "k_proj", "v_proj", "o_proj"]
    return write_adapter(tmp_path_factory.mktemp("adapter"), RECORDED_MODEL, target_modules=layers)


@pytest.fixture(scope="module")
def urls(adapter, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("lora")
    options = ["--enable-lora", "--lora-backend", "torch_native", "--lora-paths", f"org/tuned={adapter}"]
    with running_servers(1, scratch, options) as (server,), running_router([server], scratch) as router:
        yield {"server": server, "router": router}


@pytest.mark.parametrize("through", ["server", "router"])
def test_an_adapter_and_its_base_agree_with_plain_passes(urls, adapter, through):
    with pytest.warns(tw.TokenwinWarning, match=f"{RECORDED_MODEL} is used. It also has org/tuned"):
        run = tw.score(
            student=f"org/tuned={urls[through]}",
            teachers=[f"base={urls[through]}"],
            max_problems=1,
            max_new_tokens=12,
        )
    tokens = run.tokens()
    sent = run.prompt_ids(0), tokens.token_id.tolist()
    differences = [
        tokens.student_logprob - PlainForward(RECORDED_MODEL, adapter).logprobs(*sent),
        tokens.teacher_logprob - PlainForward(RECORDED_MODEL).logprobs(*sent),
    ]
    print("Largest difference:", np.abs(differences).max(), "in", len(tokens), "tokens")
    assert np.abs(differences).max() < 1e-4
    assert tokens.delta.abs().max() > 0.05
