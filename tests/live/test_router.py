"""A real sglang-router in front of the two real servers."""

from contextlib import ExitStack

import aiohttp
import pytest
from aiohttp import web

import tokenwin as tw
from tests.fakes.background import BackgroundServer
from tests.live.servers import running_router

pytestmark = pytest.mark.filterwarnings("ignore:.*length limit")


class Counted(BackgroundServer):
    """Passes everything on to a server, and counts its /generate requests."""

    def __init__(self, target):
        self.target, self.n_requests = target, 0

    def make_app(self):
        async def pass_on(request):
            self.n_requests += request.path == "/generate"
            options = {"data": await request.read() or None, "headers": {"Content-Type": "application/json"}}
            async with aiohttp.request(request.method, self.target + request.path, **options) as reply:
                return web.Response(
                    body=await reply.read(), status=reply.status, content_type=reply.content_type
                )

        app = web.Application()
        app.router.add_route("*", "/{path:.*}", pass_on)
        return app


@pytest.fixture(scope="module")
def replicas(sglang_servers):
    with ExitStack() as stack:
        yield [stack.enter_context(Counted(url)) for url in sglang_servers]


@pytest.fixture(scope="module")
def router(replicas, tmp_path_factory):
    with running_router([replica.url for replica in replicas], tmp_path_factory.mktemp("router")) as url:
        yield url


def test_the_null_experiment_is_all_ties_across_both_replicas(router, replicas):
    before = [replica.n_requests for replica in replicas]
    with pytest.warns(Warning, match="cannot return log-probs for the other"):
        run = tw.score(
            student=router,
            teachers=["self"],
            contexts=["same_as_student"],
            dataset=["Why?", "Name a colour."],
            max_new_tokens=8,
            score_chunk_tokens=5,
            top_logprobs=2,
        )
    tokens, used = run.tokens(), [r.n_requests - n for r, n in zip(replicas, before, strict=True)]
    print("Largest delta through the router:", tokens.delta.abs().max(), "Requests by replica:", used)
    assert run.provenance["student"]["backend"] == "sglang-router"
    assert min(used) >= 2
    assert set(tokens.winner) == {"tie"}
    assert tokens.delta.abs().max() < 1e-4
    assert tokens.teacher_entropy.tolist() == pytest.approx(tokens.student_entropy.tolist(), abs=1e-3)
    assert "reverse_kl" not in tokens


def test_the_default_length_is_lowered_to_what_the_replicas_hold(router):
    run = tw.score(student=router, dataset=["Count on:" + "1234567890" * 200], temperature=0)
    (rollout,) = run.rollouts().itertuples()
    assert rollout.finish == "length"
    assert 2040 <= len(run.prompt_ids(0)) + rollout.n_tokens <= 2042
    assert run.tokens().student_logprob.notna().all()
