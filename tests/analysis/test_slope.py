"""The reward slope, on synthetic models whose true slope comes from listing every response."""

import numpy as np
import pytest
import torch

import tokenwin as tw
from tests.analysis.toys import COPYING, HARMFUL, HELPFUL, STUDENT, Model, Toy, towards, true_slope
from tokenwin.analysis import slope
from tokenwin.analysis.bootstrap import Totals
from tokenwin.analysis.sums import RunSums

# Raises the first token, and differs so much on the fillers that a long, right response sums to less.
WORDY = Model(0.6, 0.97, 0.6)


def figure(run, metric, teacher="t", control=""):
    table = tw.metrics(run).fillna({"control": ""})
    [row] = table.query("metric == @metric and teacher == @teacher and control == @control").itertuples()
    return row


def steps_of(toy, view=lambda run: run):
    """Each listed response's step is worked out once, as sampling it again changes nothing."""
    [table] = RunSums(view(toy.every_response()), 0.05).tables.values()
    return table


def estimate(toy, table, seed, problems=64, samples=8):
    picked = np.random.default_rng(seed).choice(len(toy.chances), problems * samples, p=toy.chances)
    problem = np.arange(len(picked)) // samples
    drawn = {name: table[name][picked] for name in ("reward", "rewarded")} | {"group": problem}
    return slope.estimate(Totals(drawn, problem), table["step"][picked])


def assert_unbiased_and_covering(toy, truth, view=lambda run: run):
    table = steps_of(toy, view)
    exact = np.cov(table["reward"], table["step"], aweights=toy.chances, bias=True)[0, 1]
    assert exact == pytest.approx(truth, abs=1e-5)
    found = [estimate(toy, table, seed) for seed in range(500)]
    values, lows, highs = np.array([(e.value, e.low, e.high) for e in found]).T
    covered = np.mean((lows <= truth) & (truth <= highs))
    print(f"Truth {truth:.4f}, mean of {len(values)} runs {values.mean():.4f}, covered {covered:.1%}")
    assert abs(values.mean() - truth) < 3 * values.std() / np.sqrt(len(values))
    assert 0.92 <= covered <= 0.98


def test_the_listed_truth_is_the_one_worked_out_by_hand():
    assert true_slope(towards(HELPFUL)) == pytest.approx(0.15 * np.log(7 / 3) + 0.12 * np.log(8 / 3))


@pytest.mark.parametrize("teacher", [HELPFUL, HARMFUL, COPYING, WORDY, Model(filler=0.8)])
def test_it_is_unbiased_and_its_interval_covers(teacher):
    assert_unbiased_and_covering(Toy({"t": teacher}), true_slope(towards(teacher)))


def test_it_is_centred_for_the_temperature_that_was_sampled():
    truth = true_slope(towards(WORDY), temperature=0.5)
    assert_unbiased_and_covering(Toy({"t": WORDY}, temperature=0.5), truth)


def test_under_a_loss_it_follows_that_loss():
    def down_the_jsd(response):
        """The natural gradient: minus the gradient on each logit, over that token's probability."""
        logits = torch.tensor(STUDENT.logprobs(response), requires_grad=True)
        p, q = logits.softmax(1), torch.tensor(HELPFUL.logprobs(response)).exp()
        middle = (p + q) / 2
        ((p * (p / middle).log()).sum() / 2 + (q * (q / middle).log()).sum() / 2).backward()
        return (-logits.grad / p).detach().numpy()

    truth = true_slope(down_the_jsd)
    assert truth < true_slope(towards(HELPFUL)) / 3
    assert_unbiased_and_covering(Toy({"t": HELPFUL}), truth, lambda run: run.with_loss("trl-gkd"))


def test_the_table_gives_the_same_estimate_as_those_above():
    toy = Toy({"t": HELPFUL})
    expected = estimate(toy, steps_of(toy), seed=0)
    row = figure(toy.run(seed=0), "reward_slope")
    assert (row.value, row.low, row.high) == pytest.approx((expected.value, expected.low, expected.high))


@pytest.mark.slow
def test_plain_summed_delta_has_the_wrong_sign_where_the_slope_has_the_right_one():
    run = Toy({"t": WORDY}).run(problems=256)
    sums = run.tokens().groupby("rollout")["delta"].sum()
    assert np.cov(sums, run.rollouts()["reward"])[0, 1] < 0 < true_slope(towards(WORDY))
    assert figure(run, "reward_slope").value > 0


def test_segments_add_up_and_each_holds_its_own_part():
    run = (toy := Toy({"t": HELPFUL})).run()
    whole, reasoning, answer = (figure(run, f"reward_slope{part}") for part in ("", "_reasoning", "_answer"))
    assert reasoning.value + answer.value == pytest.approx(whole.value)
    table = steps_of(toy)
    for part, truth in (("response", 0.15 * np.log(7 / 3)), ("answer", 0.12 * np.log(8 / 3))):
        exact = np.cov(table["reward"], table[f"step {part}"], aweights=toy.chances, bias=True)[0, 1]
        assert exact == pytest.approx(truth, abs=1e-5)


def test_a_difference_between_pairs_is_paired_and_so_much_narrower():
    close = Model(0.72, 0.7, 0.8)
    run = Toy({"t": close, "u": HELPFUL}).run()
    lead, own = figure(run, "reward_slope_difference", control="u / hint"), figure(run, "reward_slope")
    assert 0 < lead.low < true_slope(towards(close)) - true_slope(towards(HELPFUL)) < lead.high
    assert lead.high - lead.low < (own.high - own.low) / 5


def test_minus_gives_the_slope_net_of_the_control():
    run = Toy({("t", "answer_only"): HELPFUL, ("t", "wrong_answer"): HARMFUL}).run()
    net = figure(run, "net_reward_slope", control="wrong_answer")
    assert net.low < true_slope(towards(HELPFUL)) - true_slope(towards(HARMFUL)) < net.high
    assert figure(run.minus("wrong_answer"), "reward_slope").value == pytest.approx(net.value)


def test_alignment_is_free_of_the_size_of_the_step():
    near, far = (figure(Toy({"t": Model(first=p)}).run(), "reward_alignment").value for p in (0.6, 0.9))
    assert near == pytest.approx(far, abs=1e-4)
    # The step is the first token itself. Its covariance with reward is 0.15, and the variances 0.25 and 0.21.
    assert near == pytest.approx(0.15 / np.sqrt(0.25 * 0.21), abs=0.06)


@pytest.mark.parametrize(
    ("options", "wanted"),
    [({"samples": 1}, "--n-samples-per-prompt"), ({"rewards": lambda _, n: np.ones(n)}, "differ in reward")],
)
def test_with_no_siblings_that_differ_it_is_unknown_and_not_zero(options, wanted):
    row = figure(Toy({"t": HELPFUL}).run(**options), "reward_slope")
    assert np.isnan(row.value)
    assert wanted in row.note


def test_rollouts_that_were_not_sampled_from_the_student_are_called_biased():
    toy = Toy({"t": HELPFUL})
    assert not isinstance(figure(toy.run(), "reward_slope").note, str)
    toy.chances = Toy({"t": HELPFUL}, temperature=0.3).chances
    assert figure(toy.run(), "reward_slope").note.startswith("The slope is biased")


def test_with_a_short_list_it_is_exact_for_the_step_that_moves_the_other_tokens_as_one():
    """One token of five, with the top two stored. A run without the stored centring must give the same."""
    p, q, rewards = (
        np.array([0.4, 0.3, 0.15, 0.1, 0.05]),
        np.array([0.1, 0.2, 0.1, 0.2, 0.4]),
        [0, 1, 1, 0, 1],
    )
    logits = (np.tile(np.log(chances), (5, 1, 1)) for chances in (p, q))
    run = tw.from_arrays(np.arange(5)[:, None], *logits, rewards=rewards, problems=[0] * 5, top_logprobs=2)
    direction = np.log([0.1 / 0.4, 0.2 / 0.3, *[0.7 / 0.3] * 3])
    for _ in ("stored", "from the lists"):
        [table] = RunSums(run, 0.05).tables.values()
        np.testing.assert_allclose(table["step"], direction - p @ direction, atol=1e-6)
        for record in run.contents.index:
            record.scores[1].centred = None
