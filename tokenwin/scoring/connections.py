"""Connect to the student and the teachers, once for each model, and give each its label."""

from collections import Counter
from contextlib import AsyncExitStack
from dataclasses import replace

from tokenwin.backends.address import Address, connect
from tokenwin.backends.protocol import Backend, ModelInfo
from tokenwin.errors import InputError
from tokenwin.scoring.models import Model, Tokenizers, label_of
from tokenwin.scoring.options import Options
from tokenwin.scoring.teaching import SELF


async def connect_models(
    student: Address | None, teachers: list[Address], options: Options, stack: AsyncExitStack
) -> tuple[Model | None, dict[Address, Model]]:
    served: dict[str, tuple[Backend, ModelInfo]] = {}
    for address in (student, *teachers):
        if address and address.target != SELF and address.target not in served:
            backend = await connect(address, options.limits, trust_remote_code=options.trust_remote_code)
            stack.push_async_callback(backend.close)
            served[address.target] = backend, await backend.describe()
    labels = {
        a: (a.label or SELF) if a.target == SELF else label_of(a, served[a.target][1]) for a in teachers
    }
    for label, times in Counter(labels.values()).items():
        if times > 1:
            raise InputError(
                f"{times} teachers would be called {label!r}. Label each one: --teacher NAME=MODEL."
            )

    tokenizers, own = Tokenizers(options), None
    if student:
        backend, info = served[student.target]
        own = await tokenizers.attach(label_of(student, info), backend, info, is_student=True)
    models = {}
    for address, label in labels.items():
        if own and address.target == SELF:
            models[address] = replace(own, label=label)
        else:
            models[address] = await tokenizers.attach(label, *served[address.target], is_student=False)
    return own, models
