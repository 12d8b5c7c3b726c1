"""The tiny transformer of `benchmarks.training`, and how it is trained, sampled and distilled."""

import copy
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from benchmarks import training_task as task

HEADS, LAYERS, BATCH = 2, 2, 64
POSITIONS = task.PROMPT + task.RESPONSE
Cache = dict[nn.Module, Tensor]

# Causal, and each head leans towards recent tokens: without that, finding the last result among the fillers
# takes most of the training.
AGO = torch.arange(POSITIONS)[:, None] - torch.arange(POSITIONS)
BIAS = (-torch.tensor([0.5, 0.0])[:, None, None] * AGO).masked_fill(AGO < 0, -torch.inf)


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.out = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width)
        )

    def forward(self, x: Tensor, start: int, cache: Cache | None) -> Tensor:
        end = start + x.shape[1]
        qkv = self.qkv(x).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        q, k, v = qkv
        if cache is not None:
            if start == 0:
                cache[self] = torch.empty(2, len(x), HEADS, POSITIONS, q.shape[-1])
            cache[self][:, :, :, start:end] = qkv[1:]
            k, v = cache[self][:, :, :, :end]
        mixed = nn.functional.scaled_dot_product_attention(q, k, v, BIAS[None, :, start:end, :end])
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class Model(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(task.VOCAB, width)
        self.positions = nn.Parameter(torch.randn(POSITIONS, width))
        self.blocks = nn.ModuleList(Block(width) for _ in range(LAYERS))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, task.VOCAB))
        # Learns where to copy the hint. Attention alone does not find it in a short fine-tune.
        self.copy_gate = nn.Parameter(torch.zeros(width, 1))

    def forward(self, ids: Tensor, hints: Tensor, start: int = 0, cache: Cache | None = None) -> Tensor:
        x = self.tokens(ids) + self.positions[start : start + ids.shape[1]]
        for block in self.blocks:
            x = block(x, start, cache)
        if (hints == task.NO_HINT).all():
            return self.head(x)
        hinted = (hints[:, None, None] == torch.arange(task.VOCAB)) & (hints != task.NO_HINT)[:, None, None]
        return self.head(x) + hinted * (self.head[0](x) @ self.copy_gate)

    def logprobs(self, prompts: Tensor, responses: Tensor) -> Tensor:
        """The distribution that each token of the responses is drawn from."""
        ids = torch.cat([prompts, responses[:, :-1]], 1)
        return self(ids, prompts[:, 0])[:, task.PROMPT - 1 :].log_softmax(-1)

    @torch.no_grad()
    def sample(self, prompts: Tensor, rng: torch.Generator) -> Tensor:
        """Responses at temperature 1, padded with STOP."""
        responses = torch.full((len(prompts), task.RESPONSE), task.STOP)
        chances = torch.rand(*responses.shape, 1, generator=rng)
        ids, start, cache = prompts, 0, {}
        stopped = torch.zeros(len(prompts), dtype=torch.bool)
        for i in range(task.RESPONSE):
            cumulative = self(ids, prompts[:, 0], start, cache)[:, -1].softmax(-1).cumsum(-1)
            token = (cumulative[:, :-1] < chances[:, i]).sum(1).masked_fill(stopped, task.STOP)
            responses[:, i], stopped = token, token == task.STOP
            if stopped.all():
                break
            ids, start = token[:, None], start + ids.shape[1]
        return responses


def update(model: Model, optimiser: torch.optim.Optimizer, losses: Tensor, responses: Tensor) -> None:
    optimiser.zero_grad()
    losses[task.written(responses)].mean().backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
    optimiser.step()


def trained(start: Model, data: task.Data, steps: int, rates: tuple[float, float], seed: int) -> Model:
    """A copy of `start` after supervised training, with a rate that moves linearly between `rates`."""
    model, rng = copy.deepcopy(start), task.seeded(seed)
    optimiser = torch.optim.Adam(model.parameters(), betas=(0.9, 0.98), fused=True)
    every_prompt, every_response = task.examples(data, steps * BATCH, rng)
    batches = zip(every_prompt.split(BATCH), every_response.split(BATCH), strict=True)
    for rate, (prompts, responses) in zip(torch.linspace(*rates, steps).tolist(), batches, strict=True):
        optimiser.param_groups[0]["lr"] = rate
        losses = -model.logprobs(prompts, responses).gather(2, responses[..., None])[..., 0]
        update(model, optimiser, losses, responses)
    return model


def distilled(
    student: Model, teacher: Model, told: str, checkpoints: tuple[int, ...], rate: float, seed: int
) -> Iterator[Model]:
    """A copy of the student at each checkpoint of on-policy distillation by per-token reverse KL."""
    model, rng = copy.deepcopy(student), task.seeded(seed)
    optimiser = torch.optim.Adam(model.parameters(), rate, fused=True)
    for step in range(1, max(checkpoints) + 1):
        problems = task.draw(BATCH, rng)
        responses = model.sample(task.prompts(problems), rng)
        with torch.no_grad():
            log_q = teacher.logprobs(task.prompts(problems, told), responses)
        log_p = model.logprobs(task.prompts(problems), responses)
        update(model, optimiser, (log_p.exp() * (log_p - log_q)).sum(-1), responses)
        if step in checkpoints:
            yield copy.deepcopy(model)


def held_out_rewards(model: Model, seed: int, told: str = "nothing") -> Tensor:
    """One sample per held-out problem. Models share a seed's random numbers, so differences vary less."""
    rng = task.seeded(seed)
    chunks = task.HELD_OUT.split(1024)
    return torch.cat([task.rewards(p, model.sample(task.prompts(p, told), rng)) for p in chunks])
