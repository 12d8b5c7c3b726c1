"""Trainers' losses in torch, for autograd. Nothing here comes from tokenwin, and TRL's are TRL's own.

Each takes the student's logits, the teacher's and the sampled ids. It gives each position's term, and what
the trainer differentiates if that is something else.
"""

from functools import partial

import numpy as np
import torch


def _at(logits, ids):
    return logits.log_softmax(-1).gather(-1, ids[:, None])[:, 0]


def k1(student, teacher, ids, bound=np.inf, discount=0.0):
    own = _at(student, ids)
    deltas = (_at(teacher, ids) - own).detach().clamp(-bound, bound)
    advantage = torch.stack(
        [sum(discount**j * later for j, later in enumerate(deltas[t:])) for t in range(len(ids))]
    )
    return -advantage, -advantage * (own - own.detach()).exp()  # the importance ratio of a fresh rollout


def k2(student, teacher, ids):
    return (_at(teacher, ids) - _at(student, ids)) ** 2 / 2


def k3(student, teacher, ids, cap=10):
    deltas = _at(teacher, ids) - _at(student, ids)
    return (deltas.exp() - deltas - 1).clamp(max=cap)


def divergence(
    student, teacher, _, beta, temperature=1, top_k=None, top_of="student", tail="bucket", **clips
):
    p, q = (student / temperature).softmax(-1), (teacher / temperature).softmax(-1)
    if top_k:
        order = (student if top_of == "student" else teacher).argsort(-1, descending=True)
        p, q = (_cut(shares.gather(-1, order), top_k, tail) for shares in (p, q))
    if beta in (0, 1):
        entries = p * (p / q).log() if beta else q * (q / p).log()
    else:
        mixture = beta * q + (1 - beta) * p
        entries = beta * q * (q / mixture).log() + (1 - beta) * p * (p / mixture).log()
    terms = entries.clamp(max=clips.get("entry_cap", np.inf)).sum(-1)
    return terms.clamp(clips.get("floor", -np.inf), clips.get("cap", np.inf))


def _cut(shares, k, tail):
    kept, others = shares[:, :k], shares[:, k:]
    if tail == "renorm":
        return kept / kept.sum(-1, keepdim=True)
    return torch.cat([kept, others.sum(-1, keepdim=True)], -1) if tail == "bucket" else kept


def trl_gkd(student, teacher, _):
    from trl.experimental.gkd import GKDConfig, GKDTrainer

    # Its config's temperature only samples: the trainer does not pass it on.
    return GKDTrainer.generalized_jsd_loss(student, teacher, beta=GKDConfig.beta, reduction="none").sum(-1)


def trl_distillation(student, teacher, _):
    """It projects hidden states and gives a mean, so the head is the identity and each position a batch."""
    from trl import DistillationConfig as Config
    from trl.trainer.distillation_trainer import _chunked_divergence_loss

    head, mask = torch.eye(student.shape[1]), torch.ones(1, 1)
    loss = partial(_chunked_divergence_loss, beta=Config.beta, temperature=Config.temperature)
    rows = zip(student.float()[:, None, None], teacher.float()[:, None, None], strict=True)
    return torch.stack([loss(ours, theirs, head, head, mask)[0] for ours, theirs in rows])


def trl_sdft(student, teacher, _):
    from trl.experimental.sdft import SDFTConfig as Config
    from trl.experimental.sdft.loss_utils import compute_topk_self_distillation_loss

    assert Config.distillation_mode == "topk_logits"
    return compute_topk_self_distillation_loss(
        student / Config.temperature,
        teacher / Config.temperature,
        distillation_topk=Config.distillation_topk,
        distillation_alpha=Config.distillation_alpha,
        distillation_add_tail=Config.distillation_add_tail,
    )


TRAINERS = {
    "slime": k1,
    "tinker": k1,
    "verl": k3,
    "verl-topk": partial(divergence, beta=0, top_k=32, top_of="teacher", tail="drop", floor=0),
    "trl-distillation": trl_distillation,
    "trl-gkd": trl_gkd,
    "trl-sdft": trl_sdft,
    "sdpo": partial(divergence, beta=0.5, top_k=100),
    "opsd": partial(divergence, beta=0.5, temperature=1.1),
    "opsd-clipped": partial(divergence, beta=0, temperature=1.1, entry_cap=0.05),
}


def autograd(trainer, student, teacher, ids):
    """Each position's term, and minus the gradient on each of its logits."""
    logits = torch.tensor(student, dtype=torch.float64, requires_grad=True)
    found = trainer(logits, torch.tensor(teacher, dtype=torch.float64), torch.tensor(ids))
    terms, differentiated = found if isinstance(found, tuple) else (found, found)
    differentiated.sum().backward()
    return terms.detach().numpy(), -logits.grad.numpy()
