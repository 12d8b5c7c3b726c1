"""Single calls to a server through whichever backend is detected, and a server of recorded replies."""

import asyncio
from dataclasses import replace

import numpy as np
from aiohttp import web

from tests.fakes.background import BackgroundServer
from tests.fakes.recorded import recorded
from tokenwin.backends.address import Backends, parse_address
from tokenwin.backends.protocol import Limits, ModelInput, SampleRequest, ScoreRequest

VOCAB_SIZE = 49152
PROMPT, RESPONSE = [10, 11, 12], [20, 21]
CAPITAL = [504, 3575, 282, 4649, 314]  # "The capital of France is"


class Replay(BackgroundServer):
    """Answers each path with the last recording named for it, and any other with 404."""

    def __init__(self, *names):
        self.exchanges = {exchange.path: exchange for exchange in map(recorded, names)}

    def make_app(self):
        async def answer(request):
            if (exchange := self.exchanges.get(request.path)) is None:
                return web.Response(status=404)
            return web.json_response(exchange.reply, status=exchange.status)

        app = web.Application()
        app.router.add_route("*", "/{path:.*}", answer)
        return app


def call(server, work, chunk=None, retries=0, name=None):
    async def connected():
        backends = Backends(Limits(8, 8, chunk, retries, 30), trust_remote_code=False)
        try:
            backend = await backends.connect(replace(parse_address(server.url), label=name))
            await backend.describe()
            return await work(backend)
        finally:
            await backends.close()

    return asyncio.run(connected())


def describe(server, name=None, **options):
    return call(server, lambda backend: backend.describe(**options), name=name)


def scored(server, prompt=PROMPT, response=RESPONSE, top_k=0, chosen_ids=None, media=(), **limits):
    given = None if chosen_ids is None else np.array(chosen_ids)
    request = ScoreRequest(ModelInput(np.array(prompt), media), np.array(response), VOCAB_SIZE, top_k, given)
    return call(server, lambda backend: backend.score(request), **limits)


def generate(server, prompt=PROMPT, max_new_tokens=4, media=()):
    request = SampleRequest(ModelInput(np.array(prompt), media), max_new_tokens, 0.7, 0.9, 5, frozenset([2]))
    return call(server, lambda backend: backend.generate(request))
