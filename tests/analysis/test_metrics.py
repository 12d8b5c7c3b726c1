"""Every metric and every column of the summary, against plain pandas and scipy."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import tokenwin as tw
from tests.analysis.varied import HINT, NO_HINT, NOISE_FLOOR, VIEWS, WRONG, K, own_answers, view
from tests.builders import PAIR, rollout, run
from tokenwin.analysis import batch
from tokenwin.analysis.metrics import AGENTS

pytestmark = pytest.mark.filterwarnings("error")


def auroc(rollouts, column):
    right, wrong = rollouts[column][rollouts.reward > 0], rollouts[column][rollouts.reward <= 0]
    if right.empty or wrong.empty:
        return np.nan
    return stats.mannwhitneyu(right, wrong, method="asymptotic").statistic / len(right) / len(wrong)


def spearman(rollouts, column):
    known = rollouts.dropna(subset="reward")
    if known.reward.nunique() < 2 or known[column].nunique() < 2:
        return np.nan
    return stats.spearmanr(known[column], known.reward).statistic


def of_rollouts(tokens):
    rollouts = tokens.drop_duplicates("rollout")
    graded = rollouts.dropna(subset="reward")
    own = pd.DataFrame(
        [(p, *answer) for p in rollouts.problem.unique() for answer in own_answers(p)],
        columns=["problem", "reward", "length"],
    )
    teachers, students = ((t.reward > 0).groupby(t.problem).mean() for t in (own.dropna(), graded))
    return {
        "accuracy": (graded.reward > 0).mean(),
        "mean_reward": graded.reward.mean(),
        "length": rollouts.written.mean(),
        "cut_share": (rollouts.finish.dropna() == "length").mean(),
        "noise_floor": NOISE_FLOOR,
        "teacher_accuracy": (own.reward.dropna() > 0).mean(),
        "teacher_reward": own.reward.mean(),
        "teacher_length": own.length.mean(),
        "accuracy_gain": (teachers - students).mean(),
    }


def hesitation_excess(t):
    like = pd.cut(np.exp(t.p), [0, 0.01, 0.03, 0.1, 0.25, 0.5, 0.75, 0.9, 0.99, 1], labels=False)
    hesitant = t.mark == "hesitation"
    return (t.d[hesitant] - like[hesitant].map(t.d[~hesitant].groupby(like[~hesitant]).mean())).mean()


def of_tokens(tokens, t):
    d, size, first, stop = t.d, t.d.abs(), t.position == 0, t.segment == "stop"
    rollouts = t.groupby("rollout")[["d", "p", "reward", "written", "problem"]].mean()
    is_cut = t.groupby("rollout").finish.first() == "length"
    written = tokens[(tokens.segment != "tool") & ~tokens.misaligned]
    forks = t.p_entropy >= written.p_entropy.quantile(0.8)
    tops = [(p, q, p.keys() & q.keys()) for p, q in zip(t.p_top, t.q_top, strict=True)]
    largest = np.cumsum([0, *sorted(size, reverse=True)])

    def excess(inside):
        return d[inside].mean() - d[~inside].mean()

    def gain(measure, chance):
        free = max(measure(rollouts, "p"), chance + abs(measure(rollouts, "written") - chance))
        return measure(rollouts, "d") - free

    def signal(inside):
        return size[inside].sum() / size.sum()

    return {
        "mean_delta": d.mean(),
        "mean_abs_delta": size.mean(),
        "k1": -d.mean(),
        "k2": (d**2 / 2).mean(),
        "k3": (np.exp(d.clip(upper=10)) - 1 - d.clip(upper=10)).mean(),
        "probability_gap": (np.exp(t.q) - np.exp(t.p)).mean(),
        "teacher_share": (d > 0.05).mean(),
        "student_share": (d < -0.05).mean(),
        "tie_share": (size <= 0.05).mean(),
        "beyond_noise_share": (size > NOISE_FLOOR).mean(),
        "auroc": auroc(rollouts, "d"),
        "auroc_within": np.nanmean([auroc(group, "d") for _, group in rollouts.groupby("problem")]),
        "auroc_length": auroc(rollouts, "written"),
        "auroc_student": auroc(rollouts, "p"),
        "auroc_gain": gain(auroc, 0.5),
        "auroc_finished": auroc(rollouts[~is_cut], "d"),
        "rank_correlation": spearman(rollouts, "d"),
        "rank_correlation_student": spearman(rollouts, "p"),
        "rank_correlation_gain": gain(spearman, 0),
        "rank_correlation_within": np.nanmean(
            [spearman(group, "d") for _, group in rollouts.groupby("problem")]
        ),
        "rank_correlation_length": spearman(rollouts, "written"),
        "first_token_delta": d[first].mean(),
        "mean_delta_after_first": d[~first].mean(),
        "first_token_signal": signal(first),
        "first_token_share": first.mean(),
        "think_delta": d[t.segment == "think"].mean(),
        "answer_delta": d[t.segment == "answer"].mean(),
        "stop_signal": signal(stop),
        "top_percent_signal": np.interp(len(d) / 100, range(len(largest)), largest) / size.sum(),
        "fork_signal": signal(forks),
        "fork_delta": d[forks].mean(),
        "stop_delta": d[stop].mean(),
        "stop_excess": excess(stop),
        "think_end_delta": d[t.mark == "think_end"].mean(),
        "hesitation_excess": hesitation_excess(t),
        "leak_excess": (net := t.q - t.no_hint)[t.mark == "leaked"].mean() - net[t.mark != "leaked"].mean(),
        "repeat_share": (t.mark == "repeated").mean(),
        "repeat_excess": excess(t.mark == "repeated"),
        "entropy_gap": (t.q_entropy - t.p_entropy).mean(),
        "clipped_share": (size > 5).mean(),
        "clipped_signal": signal(size > 5),
        "ess_fraction": np.exp(d).sum() ** 2 / len(d) / np.exp(2 * d).sum(),
        "top_overlap": np.mean([len(both) / K for _, _, both in tops]),
        "top_student_mass": np.mean([sum(p[i] for i in both) for p, _, both in tops]),
        "top_teacher_mass": np.mean([sum(q[i] for i in both) for _, q, both in tops]),
        "top1_agreement": np.mean([max(p, key=p.get) == max(q, key=q.get) for p, q, _ in tops]),
        **{name: t[name].mean() for name in ("reverse_kl", "forward_kl", "jsd")},
        **{f"delta_p{p}": np.percentile(d, p, method="nearest") for p in (0.1, 1, 99, 99.9)},
    }


def of_controls(t):
    expected = {}
    for (_, control), theirs, base in ((NO_HINT, t.no_hint, t.p), (WRONG, t.wrong, t.no_hint)):
        shifts = pd.DataFrame({"hint": t.q - base, "control": theirs - base}).dropna().abs().sum()
        expected[f"contrast {control}"] = (t.q - theirs).mean()
        expected[f"abs_contrast {control}"] = (t.q - theirs).abs().mean()
        expected[f"control_ratio {control}"] = shifts.control / shifts.hint
        expected[f"control_gap {control}"] = (t.q - theirs)[base.notna()].abs().sum() / shifts.hint
        nets = t.assign(net=t.q - theirs).dropna(subset="net").groupby("rollout")[["net", "reward"]].mean()
        expected[f"net_auroc {control}"] = auroc(nets, "net")
    return expected


@pytest.mark.parametrize(("name", "batch_size"), [*((name, 400) for name in VIEWS), ("whole", 10**6)])
def test_every_metric_has_its_independent_value(monkeypatch, name, batch_size):
    monkeypatch.setattr(batch, "_TOKENS", batch_size)
    narrowed, tokens, counted = view(name)
    table = tw.metrics(narrowed)
    table = table[table.context.isna() | (table.context == HINT[1])]
    table = table[~table.metric.str.contains("slope|alignment")]  # test_slope.py has those
    table = table[table.question != AGENTS]  # and test_turns.py has these
    found = dict(zip((table.metric + " " + table.control.fillna("")).str.strip(), table.value, strict=True))
    expected = of_rollouts(tokens) | of_tokens(tokens, counted) | of_controls(counted)
    assert found.keys() == expected.keys(), "each metric needs a check here"
    assert found == pytest.approx(expected, rel=1e-5, abs=1e-7, nan_ok=True)
    assert name != "whole" or not table.value.isna().any()


@pytest.mark.parametrize("name", VIEWS)
def test_every_column_of_the_summary_has_its_independent_value(name):
    narrowed, tokens, counted = view(name)
    written = tokens[tokens.segment != "tool"]
    aligned = written[~written.misaligned]
    unscored = aligned.p.isna() | aligned.q.isna()
    shared = set(tokens.rollout) - {5, 10, 11, 12}
    expected = of_rollouts(tokens) | of_tokens(tokens, counted)
    expected |= {
        "teacher": HINT[0],
        "context": HINT[1],
        "n_tokens": len(counted),
        "n_unscored": unscored.sum(),
        "n_zero": (np.isinf(aligned.p) | np.isinf(aligned.q))[~unscored].sum(),
        "n_misaligned": written.misaligned.sum(),
        "n_shared": len(shared),
        "shared_mean_delta": counted.d[counted.rollout.isin(shared)].mean(),
    }
    found = tw.summary(narrowed).iloc[0].to_dict()
    rollouts = counted.groupby("rollout")[["d", "reward", "problem"]].mean()
    for metric, bounds in (("mean_delta", interval_of_mean(counted)), ("auroc", interval_of_auroc(rollouts))):
        ends = [found.pop(f"{metric}_{end}") for end in ("low", "high")]
        assert ends == pytest.approx(bounds, abs=(bounds[1] - bounds[0]) / 4)
    assert found == pytest.approx({column: expected[column] for column in found})


def interval(statistic, n):
    """scipy's own resamples of n problems, at the level to which Student's t widens 95%."""
    level = 1 - 2 * stats.norm.sf(np.sqrt(n / (n - 1)) * stats.t.ppf(0.975, n - 1))
    options = {"confidence_level": level, "method": "percentile", "n_resamples": 2000, "vectorized": False}
    return stats.bootstrap([np.arange(n)], statistic, random_state=1, **options).confidence_interval


def interval_of_mean(t):
    sums, counts = t.groupby("problem").d.agg(["sum", "count"]).to_numpy().T
    return interval(lambda drawn: sums[drawn].sum() / counts[drawn].sum(), len(sums))


def interval_of_auroc(rollouts):
    problems = [group[["d", "reward"]].to_numpy() for _, group in rollouts.groupby("problem")]

    def statistic(drawn):
        d, reward = np.concatenate([problems[i] for i in drawn]).T
        pairs = d[reward > 0, None] > d[reward <= 0]
        return pairs.mean() if pairs.size else 0.5

    return interval(statistic, len(problems))


def row(of, metric):
    return tw.metrics(of).set_index("metric").loc[metric]


def test_equal_deltas_put_one_percent_of_the_signal_in_the_top_percent():
    assert row(run(rollout(student=[-1] * 250)), "top_percent_signal").value == pytest.approx(0.01)


def test_repeats_are_unknown_without_ids_or_texts_and_found_with_either():
    pieces = [f" {i}" for i in range(16)] * 2
    blind = rollout(0, pieces, ids=None, byte_len=None)
    assert np.isnan(row(run(blind), "repeat_share").value)
    for lacking in ("ids", "byte_len"):
        assert row(run(blind, rollout(1, pieces, **{lacking: None})), "repeat_share").value == 0.5


def test_a_contrast_does_not_need_the_scores_of_a_third_context():
    table = tw.metrics(run(rollout(teachers={HINT: [-1, -2], WRONG: [-3, -3], NO_HINT: None})))
    assert table.query("metric == 'contrast' and control == 'wrong_answer'").value.tolist() == [1.5]


def test_a_biased_figure_says_so():
    def five(**fields):
        return [rollout(i, **fields) for i in range(5)]

    assert pd.isna(row(run(*five()), "k1").note)
    assert "temperature" in row(run(*five(provenance=json.dumps({"settings": {"top_p": 0.9}}))), "k1").note
    assert "probability zero" in row(run(*five(teachers={PAIR: [-1, -np.inf]})), "k3").note
    records = five()
    for score in (score for record in records for score in record.scores):
        score.entropy, score.entropy_exact = np.ones(3, np.float32), False
    assert "estimated" in row(run(*records), "entropy_gap").note


def test_the_docs_define_every_metric(request):
    text = (request.config.rootpath / "docs/metrics.md").read_text()
    names = {*tw.metrics(view("first")[0]).metric, "reward_slope_difference"}
    names |= {name for name in tw.metrics(view("first")[0].with_loss("verl")).metric if "push" not in name}
    assert [name for name in names if f"`{name}`" not in text] == []
