import json

import pytest

from tests.builders import PAIR, rollout, run
from tokenwin.analysis.report import report_on
from tokenwin.run.records import json_text


def report(records):
    return report_on(run(*records), 0.05)


@pytest.mark.parametrize(
    ("question", "option"),
    [
        ("whether the teacher is better", "--teacher-samples"),
        ("whether the teacher favours right answers", "--reward"),
        ("overlap", "--top-logprobs"),
        ("top-k KL", "--top-logprobs"),
        ("any text", "--context same_as_student and --context wrong_answer"),
    ],
)
def test_an_absent_input_names_its_option(question, option):
    [line] = [line for line in report(map(rollout, range(6))).unanswered if question in line]
    assert option in line


@pytest.mark.parametrize(
    ("rewards", "words"),
    [
        ([0, 1, 0], "Cannot tell from 3 problems"),
        ([1] * 12, "needs scored rollouts with both right and wrong answers."),
        ([1] * 10 + [0] * 2, "needs right and wrong rollouts in at least 5 problems"),
        ([1, 0] * 6, "--n-samples-per-prompt"),
    ],
)
def test_too_little_data_gives_cannot_tell(rewards, words):
    found = report(rollout(i, reward=reward) for i, reward in enumerate(rewards))
    assert words in " ".join(found.unanswered)


def test_a_run_with_no_teacher_says_how_to_add_one():
    assert "--teacher MODEL" in report([rollout(teachers={})]).unanswered[0]


@pytest.mark.parametrize("fields", [{"pieces": []}, {"teachers": {PAIR: None}}, {"misaligned": True}])
def test_a_run_with_no_delta_gives_null(fields):
    content = json.loads(json_text(report(rollout(i, **fields) for i in range(6)).as_json()))
    assert (content["summary"][0]["mean_delta"], content["findings"]) == (None, [])
    assert "Cannot tell how large the signal is" in content["unanswered"][0]


@pytest.mark.parametrize(("temperature", "biased"), [(0.6, True), (0, True), (1.0, False), (None, False)])
def test_only_a_known_temperature_other_than_one_is_a_caution(temperature, biased):
    provenance = json.dumps({"settings": {"temperature": temperature}})
    assert ("biased" in " ".join(report([rollout(provenance=provenance)]).cautions)) == biased


def test_many_reasons_for_missing_scores_stay_one_short_line():
    records = [rollout(i, teachers={(name, "c"): None for name in "abcde"}) for i in range(50)]
    for record in records:
        record.scores[1].reason = f"the file holds {record.rollout} values"
    [line] = report(records).cautions
    assert "c / c and 2 more are missing (200 too long, " in line
    assert "48 for other reasons" in line


@pytest.mark.parametrize(
    ("source", "truncated", "words"),
    [
        ("sampler", False, "or its top-p was below 1"),
        ("sampler", True, "renormalised them over the nucleus"),
        ("pass", True, "were sampled with top-p below 1"),
    ],
)
def test_the_caution_on_a_samplers_values_names_top_p(source, truncated, words):
    record = rollout(provenance=json.dumps({"imported": {"top_p_truncated": truncated}}))
    record.scores[0].source = source
    [caution] = report_on(run(record), 0.05).cautions
    assert words in caution
