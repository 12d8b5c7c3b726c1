"""The request parameters that end a turn of an episode, which SGLang and vLLM share."""

from typing import Any

from tokenwin.backends.protocol import SampleRequest


def stop_parameters(request: SampleRequest) -> dict[str, Any]:
    if request.stops is None:
        return {}
    # They look for a stop string in decoded text, from which they would drop special tokens.
    decoding = {"skip_special_tokens": False, "spaces_between_special_tokens": False}
    strings = {"stop": list(request.stops.strings), **decoding} if request.stops.strings else {}
    return {"stop_token_ids": sorted(request.eos_ids), **strings}
