"""Files as other tools write them, all made up."""

import json
import warnings

import pandas as pd

import tokenwin as tw

CHATML = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
CALL = {"id": "c1", "type": "function", "function": {"name": "mul", "arguments": '{"a":6,"b":7}'}}
TOOLS = [{"type": "function", "function": {"name": "mul", "parameters": {"type": "object"}}}]


def opened(path, tokenizer=None):
    """The records, and the warnings as one text."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        run = tw.load(path, tokenizer)
    return run._records, "\n".join(str(warning.message) for warning in caught)


def imported(record):
    return json.loads(record.provenance)["imported"]


def user(text):
    return {"role": "user", "content": text}


def assistant(text, **more):
    return {"role": "assistant", "content": text, **more}


def jsonl(path, *rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def verl_row(question="6*7?", output="It is 42.", **more):
    return {
        "input": f"user\n{question}\nassistant\n",
        "output": output,
        "gts": "42",
        "score": 1.0,
        "step": 10,
    } | more


def trl_file(path, step=10, **columns):
    table = {"step": step, "prompt": "user\n6*7?\nassistant\n", "completion": ["42", "41"]}
    pd.DataFrame(
        table | (columns or {"accuracy_reward": [1.0, 0.0]}) | {"advantage": [0.7, -0.7]}
    ).to_parquet(path)
    return path


def qwen_row(**more):
    replies = {"code": ["So \\boxed{42}.", "\\boxed{41}"], "pred": ["42", "41"], "score": [True, False]}
    return {
        "idx": 0,
        "question": "6*7?",
        "gt_cot": None,
        "gt": "42",
        "report": [None, None],
        **replies,
    } | more


def chat_row(**more):
    messages = [
        user("6*7?"),
        assistant(None, reasoning="Use mul.", tool_calls=[CALL], refusal=None),
        {"role": "tool", "tool_call_id": "c1", "content": "42"},
        assistant("42."),
    ]
    return {"tools": TOOLS, "messages": messages} | more


def slime_sample(**more):
    return {
        "group_index": 0,
        "index": 0,
        "prompt": CHATML.format("6*7?"),
        "tokens": [11, 12, 40, 41, 2],
        "response_length": 3,
        "response": "",
        "label": 42,
        "status": "completed",
        "loss_mask": None,
        "rollout_log_probs": [-0.5, -0.25, -0.125],
        "teacher_log_probs": None,
        "reward": 1.0,
        "metadata": {},
        "multimodal_inputs": None,
    } | more


def reply(ids, values):
    return {"meta_info": {"input_token_logprobs": [[v, i, None] for v, i in zip(values, ids, strict=True)]}}


def slime_file(path, *samples, step=3, **options):
    import torch

    torch.save({"rollout_id": step, "samples": list(samples)}, path, **options)
    return path
