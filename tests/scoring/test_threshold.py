"""`score --right-above` is kept with the run, and is no setting that a resumed run must match."""

import pytest

import tokenwin as tw


def test_the_stored_run_opens_with_its_threshold(score, tmp_path):
    score(
        reward=lambda response, problem: len(problem.question) / 10,
        right_above=0.5,
        output=tmp_path / "run.parquet",
    )
    stored = tw.load(tmp_path / "run.parquet")
    assert stored.rollouts().right.tolist() == [False, True]
    assert "right_above" not in stored.provenance["settings"]
    assert score(rollouts=stored, dataset=None).rollouts().right.tolist() == [False, True]


@pytest.mark.usefixtures("no_probes")
def test_another_threshold_is_not_refused_and_scores_nothing_again(score, student, tmp_path):
    score(output=tmp_path / "run.parquet")
    student.requests = []
    for given, stored in ((0.5, 0.5), (0.7, 0.7), (None, 0.7)):
        assert score(output=tmp_path / "run.parquet", right_above=given).provenance["right_above"] == stored
    assert not [request for request in student.requests if "input_ids" in request]
