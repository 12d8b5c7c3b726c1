"""Stop strings. Servers end a sample with the whole token that completes one, and so does tokenwin."""

from dataclasses import dataclass

import numpy as np

from tokenwin.text.arrays import Ints
from tokenwin.text.vocabulary import Vocabulary


@dataclass(frozen=True)
class Stops:
    strings: tuple[str, ...]
    vocabulary: Vocabulary

    @property
    def reach(self) -> int:
        """No stop string spans more tokens."""
        return max((len(text.encode()) for text in self.strings), default=0)

    def end_in(self, ids: Ints) -> int | None:
        """How many of these tokens it takes to complete a stop string, if they hold one."""
        if not (self.strings and len(ids)):
            return None
        data, byte_len = self.vocabulary.spell(ids)
        ends = [data.find(stop) + len(stop) for stop in map(str.encode, self.strings) if stop in data]
        return int(np.searchsorted(np.cumsum(byte_len), min(ends))) + 1 if ends else None
