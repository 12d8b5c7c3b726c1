"""The models of a session: each is connected to once, and again only if it or its options have changed."""

import asyncio
import os
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field, replace

import numpy as np

from tokenwin.backends.address import Address, Backends, parse_address
from tokenwin.backends.protocol import Backend, ModelInfo, ModelInput, RequestFailed, Scored, ScoreRequest
from tokenwin.errors import InputError, TokenwinError
from tokenwin.scoring.options import Options
from tokenwin.scoring.planning.models import Model, Tokenizers, Trials, label_of
from tokenwin.scoring.planning.teachers import SELF, Combination, combinations

_LOW_IDS = np.arange(40, 56, dtype=np.int32)  # whatever model a server has by now, it knows these
_CHECK_SECONDS = 3
_SAME = 1e-3  # nats. A false alarm costs only a new connection


@dataclass(frozen=True)
class Cast:
    """The models that the options name."""

    student: Address | None
    teaching: list[Combination]

    @classmethod
    def of(cls, options: Options) -> "Cast":
        student = None if options.student is None else parse_address(os.fspath(options.student))
        teaching = combinations(options)
        if student and student.target == SELF:
            raise InputError(
                "Only a teacher can be 'self'. Give --student a server's URL, a Hugging Face name or a "
                "folder."
            )
        if not student and any(c.teacher.target == SELF for c in teaching):
            raise InputError("The teacher 'self' is the student. Name that model with --student.")
        return cls(student, teaching)


@dataclass
class _Host:
    """A server, or a model in this process, and what has been learnt from it."""

    backends: Backends
    opened_with: Hashable
    served: dict[Address, Backend] = field(default_factory=dict)
    infos: dict[Backend, ModelInfo] = field(default_factory=dict)
    models: dict[object, Model] = field(default_factory=dict)
    replies: dict[Backend, Scored | None] = field(default_factory=dict)  # to `_LOW_IDS`, when it was new


class Connections:
    """The connected models. With `lasting`, they load at once, and servers are checked before each reuse."""

    def __init__(self, *, lasting: bool) -> None:
        self._lasting = lasting
        self._hosts: dict[str, _Host] = {}
        self._tokenizers = Tokenizers()
        self.trials = Trials()

    async def models(self, cast: Cast, options: Options) -> tuple[Model | None, dict[Address, Model]]:
        """The student, and the teachers by address."""
        student, teachers = cast.student, [c.teacher for c in cast.teaching]
        real = list(dict.fromkeys(a for a in (student, *teachers) if a and a.target != SELF))
        for address in {address.target: address for address in real}.values():
            await self._drop_if_stale(address, options)
        infos = {address: await self._describe(address, options) for address in real}
        labels = {a: (a.label or SELF) if a.target == SELF else label_of(a, infos[a]) for a in teachers}
        for label, times in Counter(labels.values()).items():
            if times > 1:
                raise InputError(
                    f"{times} teachers would be called {label!r}. Label each one: --teacher NAME=MODEL."
                )

        own = (
            await self._model(student, label_of(student, infos[student]), options, True) if student else None
        )
        models = {}
        for address, label in labels.items():
            if own and address.target == SELF:
                models[address] = replace(own, label=label)
            else:
                models[address] = await self._model(address, label, options, False)
        for address in real if self._lasting else ():
            host = self._hosts[address.target]
            if (backend := host.served[address]) not in host.replies:
                host.replies[backend] = await _reply(backend, _CHECK_SECONDS if address.is_server else None)
        return own, models

    async def close(self) -> None:
        self._tokenizers, self.trials = Tokenizers(), Trials()
        while self._hosts:
            await self._hosts.popitem()[1].backends.close()

    async def _drop_if_stale(self, address: Address, options: Options) -> None:
        """Disconnects from a server that has got other weights or was down, or whose options changed."""
        if (host := self._hosts.get(address.target)) is None:
            return
        has_changed = address.is_server and not await _answers_as_before(host)
        if has_changed:
            self._tokenizers.forget(info.tokenizer for info in host.infos.values())
        if has_changed or host.opened_with != _opening_options(address, options):
            await self._hosts.pop(address.target).backends.close()

    async def _describe(self, address: Address, options: Options) -> ModelInfo:
        if address.target not in self._hosts:
            backends = Backends(options.limits, trust_remote_code=options.trust_remote_code)
            self._hosts[address.target] = _Host(backends, _opening_options(address, options))
        host, needs_chosen_ids = self._hosts[address.target], bool(options.top_logprobs)
        if address not in host.served:
            host.served[address] = await host.backends.connect(address)
        backend = host.served[address]
        if backend not in host.infos or (needs_chosen_ids and host.infos[backend].scores_chosen_ids is None):
            host.infos[backend] = await backend.describe(needs_chosen_ids=needs_chosen_ids)
        return host.infos[backend]

    async def _model(self, address: Address, label: str, options: Options, is_student: bool) -> Model:
        host = self._hosts[address.target]
        backend = host.served[address]
        info = host.infos[backend]
        key = backend, is_student, options.tokenizer, options.teacher_tokenizer, options.trust_remote_code
        if key not in host.models:
            # An adapter has the vocabulary of its base model, unless it brings its own.
            of_base = replace(info, name=info.base or info.name)
            host.models[key] = await self._tokenizers.attach(
                label, backend, of_base, options, is_student=is_student
            )
        model = host.models[key]
        return replace(model, label=label, info=info, id_limit=info.vocab_size or model.id_limit)


def _opening_options(address: Address, options: Options) -> Hashable:
    """Those that a backend cannot change once it is made."""
    return options.limits if address.is_server else options.trust_remote_code


async def _answers_as_before(host: _Host) -> bool:
    if host.replies.keys() != host.infos.keys() or not host.infos:  # an error cut its first use short
        return False
    for backend, before in host.replies.items():
        try:
            now = before and await _reply(backend, _CHECK_SECONDS)
        except TokenwinError:  # such as a refused key, which may have been set anew since
            return False
        if not (before and now and now.weight_version == before.weight_version):
            return False
        if not np.allclose(now.logprob, before.logprob, rtol=0, atol=_SAME, equal_nan=True):
            return False
    return True


async def _reply(backend: Backend, seconds: float | None) -> Scored | None:
    request = ScoreRequest(ModelInput(_LOW_IDS[:1]), _LOW_IDS[1:], int(_LOW_IDS[-1]) + 1)
    try:
        return await asyncio.wait_for(backend.score(request), seconds)
    except (RequestFailed, asyncio.TimeoutError):
        return None
