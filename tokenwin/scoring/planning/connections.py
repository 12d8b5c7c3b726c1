"""Connect to the student and the teachers, once for each model, and give each its label."""

from collections import Counter
from contextlib import AsyncExitStack
from dataclasses import replace

from tokenwin.backends.address import Address, Backends
from tokenwin.backends.protocol import Backend, ModelInfo
from tokenwin.errors import InputError
from tokenwin.scoring.options import Options
from tokenwin.scoring.planning.models import Model, Tokenizers, label_of
from tokenwin.scoring.planning.teachers import SELF


async def connect_models(
    student: Address | None, teachers: list[Address], options: Options, stack: AsyncExitStack
) -> tuple[Model | None, dict[Address, Model]]:
    backends = Backends(options.limits, trust_remote_code=options.trust_remote_code)
    stack.push_async_callback(backends.close)
    served: dict[Address, Backend] = {}
    infos: dict[Backend, ModelInfo] = {}
    for address in (student, *teachers):
        if address and address.target != SELF and address not in served:
            backend = served[address] = await backends.connect(address)
            if backend not in infos:
                infos[backend] = await backend.describe(needs_chosen_ids=bool(options.top_logprobs))
    labels = {a: (a.label or SELF) if a.target == SELF else label_of(a, infos[served[a]]) for a in teachers}
    for label, times in Counter(labels.values()).items():
        if times > 1:
            raise InputError(
                f"{times} teachers would be called {label!r}. Label each one: --teacher NAME=MODEL."
            )

    tokenizers, own = Tokenizers(options), None
    if student:
        backend = served[student]
        own = await _model(tokenizers, label_of(student, infos[backend]), backend, infos[backend], True)
    models = {}
    for address, label in labels.items():
        if own and address.target == SELF:
            models[address] = replace(own, label=label)
        else:
            backend = served[address]
            models[address] = await _model(tokenizers, label, backend, infos[backend], False)
    return own, models


async def _model(
    tokenizers: Tokenizers, label: str, backend: Backend, info: ModelInfo, is_student: bool
) -> Model:
    """An adapter has the vocabulary of its base model, unless it brings its own."""
    of_base = replace(info, name=info.base or info.name)
    model = await tokenizers.attach(label, backend, of_base, is_student=is_student)
    return replace(model, info=info, id_limit=info.vocab_size or model.id_limit)
