"""The SYNTHETIC task of `benchmarks.training`: fold four symbols through a fixed random table.

    prompt     hint x0 x1 x2 x3
    response   so A s1 well so B s2 = s3 STOP       with s1 = TABLE[x0, x1], s2 = TABLE[s1, x2], ...

The table has no pattern, so a model must memorise it, which a narrow one does slowly. Where x3 is one of the
first HARD symbols, each problem has a random answer of its own, so held-out accuracy cannot pass about 81%.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

SYMBOLS, LOOKUPS, MOST_FILLERS, HARD = 20, 3, 2, 4
MARKS = torch.arange(LOOKUPS) + SYMBOLS  # A, B and =
EQUALS = int(MARKS[-1])
FIRST_FILLER = EQUALS + 1
STOP = FIRST_FILLER + 4
NO_HINT = STOP + 1
VOCAB = NO_HINT + 1
PROMPT = LOOKUPS + 2
RESPONSE = LOOKUPS * (MOST_FILLERS + 2) + 1


def seeded(seed: int) -> torch.Generator:
    return torch.Generator().manual_seed(seed)


TABLE = torch.randint(SYMBOLS, (SYMBOLS, SYMBOLS), generator=seeded(0))
# A quarter of the entries drawn again: mistakes that a model learns as if they were true.
WRONG_TABLE = torch.where(
    torch.rand(TABLE.shape, generator=seeded(1)) < 0.25,
    torch.randint(SYMBOLS, TABLE.shape, generator=seeded(2)),
    TABLE,
)
SHUFFLED = torch.randperm(SYMBOLS ** (LOOKUPS + 1), generator=seeded(3))
PROBLEMS = SHUFFLED[:, None] // SYMBOLS ** torch.arange(LOOKUPS + 1) % SYMBOLS
HELD_OUT, TRAINING = PROBLEMS[:4096], PROBLEMS[4096:]
OWN_ANSWERS = torch.randint(SYMBOLS, (SYMBOLS,) * (LOOKUPS + 1), generator=seeded(4))


@dataclass(frozen=True)
class Data:
    """How the worked examples that a model learns from are written."""

    filler_rate: float = 0.35
    filler_weights: tuple[float, ...] = (0.45, 0.45, 0.05, 0.05)
    table: Tensor = TABLE
    slip_rate: float = 0.0  # of results replaced by a random symbol
    hint_rate: float = 0.0  # of prompts that hold the answer


def draw(count: int, rng: torch.Generator) -> Tensor:
    return TRAINING[torch.randint(len(TRAINING), (count,), generator=rng)]


def unless_hard(problems: Tensor, results: Tensor) -> Tensor:
    return torch.where(problems[:, -1] < HARD, OWN_ANSWERS[problems.unbind(1)], results)


def answers(problems: Tensor) -> Tensor:
    state = problems[:, 0]
    for operand in problems.T[1:]:
        state = TABLE[state, operand]
    return unless_hard(problems, state)


def prompts(problems: Tensor, told: str = "nothing") -> Tensor:
    if told == "nothing":
        hint = torch.full((len(problems),), NO_HINT)
    elif told == "answer":
        hint = answers(problems)
    else:
        # The same wrong answer for every rollout of a problem.
        hint = (answers(problems) + 1 + problems.sum(1) % (SYMBOLS - 1)) % SYMBOLS
    return torch.cat([hint[:, None], problems], 1)


def examples(data: Data, count: int, rng: torch.Generator) -> tuple[Tensor, Tensor]:
    """Prompts and their worked responses, padded with STOP."""
    problems = draw(count, rng)
    state, columns = problems[:, 0], []
    for mark, operand in zip(MARKS, problems.T[1:], strict=True):
        going = torch.ones(count, dtype=torch.bool)
        for _ in range(MOST_FILLERS):
            going &= torch.rand(count, generator=rng) < data.filler_rate
            word = torch.multinomial(torch.tensor(data.filler_weights), count, True, generator=rng)
            columns.append(torch.where(going, FIRST_FILLER + word, STOP))
        slip = torch.rand(count, generator=rng) < data.slip_rate
        state = torch.where(slip, torch.randint(SYMBOLS, (count,), generator=rng), data.table[state, operand])
        columns += [mark.expand(count), unless_hard(problems, state) if mark == EQUALS else state]
    slots = torch.stack([*columns, torch.full((count,), STOP)], 1)
    responses = slots.gather(1, (slots == STOP).argsort(dim=1, stable=True))  # closes up the unused slots
    hinted = torch.rand(count, 1, generator=rng) < data.hint_rate
    return torch.where(hinted, prompts(problems, "answer"), prompts(problems)), responses


def written(responses: Tensor) -> Tensor:
    """True up to and including the first STOP."""
    stops = (responses == STOP).long()
    return stops.cumsum(1) - stops == 0


def final_answer(responses: Tensor) -> Tensor:
    """True at the token after the first "=", if there is one."""
    equals = (responses == EQUALS) & written(responses)
    first = equals & (equals.cumsum(1) == 1)
    return torch.nn.functional.pad(first, (1, -1))


def rewards(problems: Tensor, responses: Tensor) -> Tensor:
    return (final_answer(responses) & (responses == answers(problems)[:, None])).any(1).float()
