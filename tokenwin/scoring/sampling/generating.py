"""One request for tokens."""

import numpy as np

from tokenwin.backends.protocol import ModelInput, Sample, SampleRequest
from tokenwin.run.records import Prompt
from tokenwin.scoring.options import Options
from tokenwin.scoring.planning.models import Model
from tokenwin.text.stops import Stops


async def generate(
    model: Model,
    prompt: Prompt,
    seed: int,
    options: Options,
    room: int | None = None,
    stops: Stops | None = None,
    ends: frozenset[int] = frozenset(),
) -> Sample:
    """`ends` are more tokens to stop at, besides the model's EOS."""
    assert prompt.ids is not None
    model.check_sendable(prompt.ids, np.zeros(1, np.int32))  # there must be room for one token
    room = room or options.max_new_tokens
    if model.info.max_tokens is not None:
        room = min(room, model.info.max_tokens - len(prompt.ids))
    given, ends = ModelInput(prompt.ids, tuple(prompt.images)), model.tokenizer.eos_ids | ends
    request = SampleRequest(given, room, options.temperature, options.top_p, seed, ends, stops)
    sample = await model.backend.generate(request)
    model.check_weights(sample.weight_version)
    return sample
