"""Choose which responses of a step the logger keeps."""

import hashlib
from collections.abc import Sequence

_OVERSHOOT = 8  # times the wanted number, at which even a kept problem's further samples are left out


class Subsample:
    """Keeps whole problems, in the order of a hash, so that a kept one tends to be kept in later steps.

    A step may arrive in micro-batches, which trainers often sort by length. So the wanted number is spread
    over as many of them as the step before had.
    """

    def __init__(self, wanted: int | None, seed: int, step: int, expected_batches: int) -> None:
        self.step, self.n_batches = step, 0
        self._wanted, self._seed, self._expected_batches = wanted, seed, expected_batches
        self._is_kept: dict[str, bool] = {}
        self._n_kept = 0

    def take(self, problems: Sequence[str | None]) -> list[int]:
        """The places of those to keep. None stands for a problem that has no other sample."""
        self.n_batches += 1
        if self._wanted is None:
            return list(range(len(problems)))
        groups: dict[str, list[int]] = {}
        for i, problem in enumerate(problems):
            groups.setdefault(problem or f"step {self.step}, batch {self.n_batches}, {i}", []).append(i)
        room = self._wanted * min(self.n_batches / self._expected_batches, 1)
        kept: list[int] = []
        for problem in sorted(groups, key=self._rank):
            if self._is_kept.setdefault(problem, self._n_kept + len(kept) < room):
                kept += groups[problem]
        kept = kept[: max(_OVERSHOOT * self._wanted, 64) - self._n_kept]
        self._n_kept += len(kept)
        return sorted(kept)

    def _rank(self, problem: str) -> tuple[bool, bytes]:
        is_new = problem not in self._is_kept
        return is_new, hashlib.sha256(f"{self._seed} {problem}".encode(errors="replace")).digest()
