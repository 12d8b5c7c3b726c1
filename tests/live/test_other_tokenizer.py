"""SmolLM2 and GPT-2 as each other's teacher, against plain forward passes of the real models."""

import pytest

import tokenwin as tw
from tests.fakes.plain_forward import PlainForward

SMOL, GPT2 = "HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"


@pytest.mark.filterwarnings("ignore::tokenwin.TokenwinWarning")
@pytest.mark.parametrize(("student", "teacher"), [(SMOL, GPT2), (GPT2, SMOL)])
def test_the_spans_add_up_to_each_models_own_total(student, teacher):
    from transformers import AutoTokenizer

    questions = ["What is 1234 + 4321?", "Repeat this: naïve café 你好 🙂", "Say hi."]
    run = tw.score(
        student=student, teachers=[f"t={teacher}"], dataset=questions, max_new_tokens=20, temperature=0
    )
    tokenizer, model = AutoTokenizer.from_pretrained(teacher), PlainForward(teacher)
    for number, tokens in run.tokens().groupby("rollout"):
        ids = tokenizer.encode("".join(tokens[tokens.segment != "stop"].text), add_special_tokens=False)
        ids += [tokenizer.eos_token_id] * int((tokens.segment == "stop").sum())
        total = model.logprobs(run.prompt_ids(number, "t"), ids).sum()
        assert tokens.delta.sum() == pytest.approx(total - tokens.student_logprob.sum(), abs=1e-3)
    assert tw.summary(run).coverage[0] == 1
