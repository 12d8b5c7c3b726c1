"""In-process scoring on a GPU in bfloat16: `python -m benchmarks.gpu [TOKENIZER]`. Takes about 6 minutes.

The models are SYNTHETIC: Qwen3-0.6B's layers, trained here for two minutes on Python's standard library, so
that their distributions are as peaked as real ones and their checkpoints as near. Never show them as results.
"""

import sys
import sysconfig
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, Qwen3Config

import tokenwin as tw
from benchmarks.measure import TOKENIZER
from tokenwin.run.fingerprint import Fingerprint, compare, gap

LONG, TRAINING_SECONDS = 32_768, 120
LATER = {"1 step": 1, "10 steps": 9, "100 steps": 90}  # further steps of Adam at 1e-6, as in RL
NAMES = ("parse", "main", "read", "close", "update", "format", "run", "get")
PROBLEMS = [{"question": f"def {name}(", "answer": "42"} for name in NAMES]


def train(tokenizer_name: str, folder: Path) -> list[int]:
    """Saves `base`, its later checkpoints and `early`. Returns the ids of the text."""
    tokenizer, files = AutoTokenizer.from_pretrained(tokenizer_name), Path(sysconfig.get_path("stdlib"))
    texts = [path.read_text(errors="replace") for path in sorted(files.rglob("*.py"))[:1500]]
    ids = torch.tensor([i for own in tokenizer(texts)["input_ids"] for i in own], device="cuda")
    shape = {"hidden_size": 1024, "intermediate_size": 3072, "num_hidden_layers": 28, "head_dim": 128}
    heads = {"num_attention_heads": 16, "num_key_value_heads": 8, "max_position_embeddings": 40_960}
    config = Qwen3Config(vocab_size=len(tokenizer), eos_token_id=tokenizer.eos_token_id, **shape, **heads)
    torch.manual_seed(0)
    with torch.device("cuda"):
        model = AutoModelForCausalLM.from_config(config)
    adam = torch.optim.AdamW(model.parameters(), fused=True)

    def step(rate: float) -> float:
        batch = ids[torch.randint(len(ids) - 512, (24, 1), device="cuda") + torch.arange(512, device="cuda")]
        adam.param_groups[0]["lr"] = rate
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(batch, labels=batch).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        adam.step()
        adam.zero_grad()
        return loss.item()

    def save(name: str, dtype: torch.dtype = torch.bfloat16) -> None:
        rounded = {key: value.to(torch.bfloat16).to(dtype) for key, value in model.state_dict().items()}
        model.save_pretrained(folder / name, state_dict=rounded)
        Qwen3Config(**config.to_dict() | {"dtype": dtype}).save_pretrained(folder / name)
        tokenizer.save_pretrained(folder / name)

    started = time.perf_counter()
    while (done := (time.perf_counter() - started) / TRAINING_SECONDS) < 1:
        loss = step(6e-4 * min(10 * done + 0.01, 1.02 - done))
        if done > 0.6 and not (folder / "early").exists():
            save("early")
    print(f"Trained to a loss of {loss:.2f} nats a token.\n")
    save("base")
    save("float32", torch.float32)
    for name, steps in LATER.items():
        for _ in range(steps):
            step(1e-6)
        save(name)
    return ids[:1_000_000].tolist()


def plain_logprobs(folder: Path, run: tw.Run) -> np.ndarray:
    """Of each rollout's tokens, from a transformers forward pass of it alone."""
    model, values = AutoModelForCausalLM.from_pretrained(folder, dtype="auto").cuda(), []
    for rollout, rows in run.tokens().drop_duplicates(["rollout", "position"]).groupby("rollout"):
        ids = torch.tensor([*run.prompt_ids(rollout), *rows.token_id], device="cuda")
        with torch.inference_mode():
            logprobs = model(ids[None]).logits[0, :-1].float().log_softmax(-1)
        values.append(logprobs.gather(1, ids[1:, None])[-len(rows) :, 0].cpu().numpy())
    return np.concatenate(values)


def row(what: str, measured: str) -> None:
    print(f"| {what} | {measured} |", flush=True)


def sizes(differences: np.ndarray) -> str:
    size = np.abs(differences)
    return f"mean {size.mean():.2g}, 99th percentile {np.quantile(size, 0.99):.2g}, largest {size.max():.2g}"


def agreement(folder: Path) -> None:
    for name in ("float32", "base"):
        options = {"dataset": PROBLEMS, "n_samples_per_prompt": 4, "max_new_tokens": 128, "top_logprobs": 20}
        run = tw.score(student=folder / name, teachers=["self"], contexts=["same_as_student"], **options)
        tokens, dtype = run.tokens(), run.provenance["student"]["dtype"]
        plain = plain_logprobs(folder / name, run)
        row(f"{dtype}, against a plain pass", sizes(tokens.student_logprob - plain))
        row(f"{dtype}, against itself", sizes(tokens.delta))
        row("its reverse KL to itself", sizes(tokens.reverse_kl))
        row("its measured noise floor", f"{run.provenance['noise_floor']:.2g}")


def fingerprints(folder: Path) -> None:
    def taken(name: str) -> Fingerprint:
        run = tw.score(student=folder / name, teachers=["self"], dataset=PROBLEMS[:1], max_new_tokens=1)
        return run.contents.provenance.fingerprints["student"]

    known = taken("base")
    row("the fingerprint's noise in a batch", f"{known.noise:.2g}")
    for name in ("base", "float32", *LATER, "early"):
        values = taken(name).logprobs
        verdict = compare(known, [values] * 3).value
        row(f"fingerprint of {name}, against base", f"{gap(known.logprobs, values):.2g}: {verdict}")


def full_length(folder: Path, tokenizer_name: str, ids: list[int]) -> None:
    tokenizer, n = AutoTokenizer.from_pretrained(tokenizer_name), 16
    texts = tokenizer.batch_decode([ids[i * LONG : (i + 1) * LONG] for i in range(n)])
    rows = [{"prompt": f"File {i}", "response": text, "answer": "42"} for i, text in enumerate(texts)]
    torch.cuda.reset_peak_memory_stats()
    with tw.connect(student=folder / "base", teachers=[folder / "early"], top_logprobs=20) as session:
        for label, options in (
            ("first tiny call", {"dataset": PROBLEMS[:1], "max_new_tokens": 4}),
            ("second tiny call", {"dataset": PROBLEMS[:1], "max_new_tokens": 4}),
            ("full length", {"rollouts": rows, "contexts": ["same_as_student", "answer_only"]}),
        ):
            started = time.perf_counter()
            run = session.score(**options)
            seconds, table = time.perf_counter() - started, tw.summary(run)
            counts = f"{table.n_tokens.sum():,} deltas, {table.n_unscored.sum()} unscored"
            row(f"a session's {label}", f"{seconds:.1f} s; {counts}")
    row("its GPU memory", f"{torch.cuda.max_memory_allocated() / 1e9:.1f} GB")


def main(tokenizer_name: str = TOKENIZER) -> None:
    warnings.filterwarnings("ignore", ".*(length limit|Their answers)")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    with tempfile.TemporaryDirectory() as name:
        ids = train(tokenizer_name, folder := Path(name))
        print("| | Measured, in nats |\n|---|---|")
        agreement(folder)
        fingerprints(folder)
        full_length(folder, tokenizer_name, ids)


if __name__ == "__main__":
    main(*sys.argv[1:])
