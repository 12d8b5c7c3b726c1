"""Continuations from a real server."""

import pytest

import tokenwin as tw
from tokenwin.backends.http import Http


@pytest.mark.filterwarnings("ignore:.*length limit")
def test_requests_start_with_the_stored_ids_and_a_forced_token_comes_first(sglang_servers, monkeypatch):
    sent, post = [], Http.post

    def recording(http, path, body, *rest):
        if "sampling_params" in body and "logprob_start_len" not in body:
            sent.append([int(i) for i in body["input_ids"]])
        return post(http, path, body, *rest)

    with tw.connect(student=sglang_servers[0], teachers=["self"]) as session:
        run = session.score(max_problems=1, max_new_tokens=16, top_logprobs=5)
        monkeypatch.setattr(Http, "post", recording)
        table = session.branch(run, rollout=0, position=2, samples=3).branches()
    tokens = run.tokens()
    kept, forced = tokens["token_id"].tolist()[:2], table.dropna(subset="forced_id")
    own, hinted = run.prompt_ids(0) + kept, run.prompt_ids(0, "self") + kept
    assert sorted(sent) == sorted([own, hinted] * 3 + [[*own, i] for i in forced["forced_id"]])
    texts = dict(run.top_tokens()[["token_id", "text"]].values) | dict(tokens[["token_id", "text"]].values)
    assert len(forced) >= 3
    assert all(row.text.startswith(texts[row.forced_id]) for row in forced.itertuples())
    assert table["reward"].notna().all()
    assert table["n_tokens"].max() <= 14
    assert table["text"].nunique() > 2
