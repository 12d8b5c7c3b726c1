"""Gather everything that `report` says about a run: its conclusion, tables, cautions and open questions."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from tokenwin.analysis.bootstrap import MIN_PROBLEMS, Estimate, ratio
from tokenwin.analysis.branches import pivots
from tokenwin.analysis.breakdown import WAYS, WAYS_OF_TURNS, breakdown_table
from tokenwin.analysis.conclusion import Conclusion
from tokenwin.analysis.findings import Findings, PairFigures
from tokenwin.analysis.metrics import CANNOT_TELL, NEEDS_REWARDS, metrics_table
from tokenwin.analysis.ranking import Effect
from tokenwin.analysis.summary import summary_table
from tokenwin.analysis.sums import CONTROLS, IMAGE_CONTROLS, RunSums
from tokenwin.analysis.training.changes import Training
from tokenwin.analysis.vocabulary import pushed_table
from tokenwin.errors import Failure, count
from tokenwin.run.contents import no_teacher, rescoring
from tokenwin.run.loss import name_of
from tokenwin.run.records import STUDENT_PAIR, Pair
from tokenwin.run.run import Run
from tokenwin.run.verdicts import NOT_PASS_OR_FAIL

# The metric that answers each main question, by what the reader wanted to know.
_MAIN = {
    "mean_delta": "how large the signal is",
    "accuracy_gain": "whether the teacher is better than the student",
    "auroc": "whether the teacher favours right answers",
    "auroc_within": "whether the teacher favours right answers within a problem",
    "rank_correlation": "whether the teacher favours high rewards",
    "rank_correlation_within": "whether the teacher favours high rewards within a problem",
    "top_overlap": "how much the two models' top tokens overlap",
    "reverse_kl": "how large the top-k KL is",
}
_NAMED = 3
NO_ACCURACY = f"There is no accuracy or AUROC, because {NOT_PASS_OR_FAIL}."


@dataclass(frozen=True)
class Report:
    sums: RunSums
    counts: dict[str, int]
    answer: list[str]  # the conclusion, a paragraph each
    turning_points: str  # empty if none is confirmed
    effects: dict[Pair, Effect]
    leads: list[Pair]
    figures: dict[Pair, PairFigures]
    summary: pd.DataFrame
    metrics: pd.DataFrame
    findings: pd.DataFrame
    pushed_tokens: pd.DataFrame
    breakdowns: dict[str, pd.DataFrame]
    cautions: list[str]
    unanswered: list[str]
    training: Training | None  # with several steps. All the rest is then of the latest ones

    @property
    def mean_reward(self) -> float:
        rollouts = self.sums.rollouts
        return float(ratio(rollouts["reward"].sum(), rollouts["rewarded"].sum()))

    @property
    def pushing_pairs(self) -> list[Pair]:
        """Those that push some token, other than by noise or as a control. The most promising is first."""
        tokens = self.pushed_tokens
        pushing = set(map(Pair, tokens["teacher"], tokens["context"]))
        return [pair for pair in self.leads if pair in pushing]

    def estimate(self, pair: Pair, metric: str, control: str | None = None) -> Estimate:
        """`metric` is named as without a loss."""
        return self.figures[pair](metric, control)

    def as_json(self) -> dict[str, Any]:
        tables = {
            name: getattr(self, name).to_dict("records")
            for name in ("summary", "findings", "metrics", "pushed_tokens")
        }
        verdicts, signal = self.sums.run.contents.verdicts, self.sums.signal
        return {
            **({"training": self.training.as_json()} if self.training else {}),
            "answer": self.answer,
            **self.counts,
            **({"n_right": None} if verdicts.rewards_only else {}),  # unknown, not 0
            "right_is": verdicts.meaning,
            "mean_reward": self.mean_reward,
            "tie": self.sums.tie,
            "loss": name_of(signal.loss) if signal.loss else None,
            "minus": signal.control,
            "effects": [
                {**pair._asdict(), "effect": None if effect is Effect.UNKNOWN else effect.value}
                for pair, effect in self.effects.items()
            ],
            **tables,
            "turning_points": self.turning_points or None,
            "pivots": pivots(self.sums.run).to_dict("records"),
            "breakdowns": {by: table.to_dict("records") for by, table in self.breakdowns.items()},
            "cautions": self.cautions,
            "unanswered": self.unanswered,
            "provenance": self.sums.run.provenance,
        }


def report_on(run: Run, tie: float) -> Report:
    if training := Training.of(run):
        run = training.latest
    sums = RunSums(run, tie)
    rollouts, metrics = sums.rollouts, metrics_table(sums)
    counts = {"n_rollouts": len(run), "n_problems": len(set(rollouts["problem"].tolist()))}
    graded = rollouts["rewarded" if run.contents.verdicts.rewards_only else "graded"]
    counts |= {"n_graded": int(graded.sum()), "n_right": int(rollouts["right"].sum())}
    findings = Findings(sums)
    conclusion = Conclusion(findings)
    return Report(
        sums,
        counts,
        conclusion.sentences(),
        " ".join(conclusion.turning_points()),
        conclusion.effects,
        conclusion.leads,
        findings.figures,
        summary_table(sums.tables, run.contents),
        metrics,
        findings.table(),
        pushed_table(run, sums.tokens, 12),
        {by: breakdown_table(sums, by) for by in (*WAYS, *(WAYS_OF_TURNS if sums.has_turns else ()))},
        [*_loss_cautions(sums), *cautions(run)],
        list(_unanswered(run, metrics, counts)),
        training,
    )


def cautions(run: Run) -> Iterator[str]:
    """Sentences about the data that affect every figure, such as missing scores or a biased sampler."""
    records, provenance = run.contents.index, run.contents.provenance
    settings = provenance.settings
    if shifted := sum(record.misaligned for record in records):
        yield (
            f"The figures leave out {count(shifted, 'misaligned rollout')}, whose log-probs look shifted "
            "against the tokens. To count such rollouts, give --include-misaligned."
        )
    yield from _verdict_cautions(run)
    yield from _sampler_cautions(run)
    yield from _blind_teachers(run)
    temperature, top_p = (1 if value is None else value for value in (settings.temperature, settings.top_p))
    if (temperature, top_p) != (1, 1):
        yield (
            f"The rollouts were sampled at temperature {temperature} and top-p {top_p}, "
            "so the mean delta, k1, k2 and k3 are biased estimates of the KL."
        )
    if unsampled := sum(provenance.unsampled.values()):
        yield f"{count(unsampled, 'rollout')} could not be sampled."
    if text_only := sum(record.origin == "retokenised" for record in records):
        yield (
            f"The token ids of {count(text_only, 'rollout')} were re-tokenised from text, so they may differ "
            "from those that were sampled."
        )
    if provenance.imported.prompts == "question" and run.contents.pairs:
        yield "The prompts were not in the file, so every model was given only the question's text."
    for label in {s.teacher: None for r in records for s in r.scores if s.holds("span_ends")}:
        yield (
            f"{label} has another tokenizer than the student. Its figures are per span of text and not per "
            "token, so they cannot be compared with those of other teachers."
        )
    yield from _missing_scores(run)
    if any(score.entropy_exact is False for record in records for score in record.scores):
        yield "Entropies are estimated from the stored top tokens."


def _loss_cautions(sums: RunSums) -> Iterator[str]:
    contents = sums.run.contents
    if not (loss := contents.signal.loss):
        return
    name = f"The loss {name_of(loss)}"
    yield from dict.fromkeys(
        f"{pair} is left out. {name} {why}"
        for pair in contents.pairs
        if (why := contents.why_no_loss(loss, pair))
    )
    n, approximate, left_out = (
        sum(table[column].sum() for table in sums.tables.values())
        for column in ("all.n", "left out.n", "left out.sum")
    )
    if approximate:
        more = f"{rescoring()} --top-logprobs {loss.top_k}"
        yield (
            f"{name} is approximate on {approximate / n:.0%} of tokens, where the stored top tokens leave "
            f"out {left_out / approximate:.2%} of the probability on average."
            + (f" To make it exact, run: {more}" if loss.top_k and loss.temperature == 1 else "")
        )
    elif n:
        yield f"{name} is exact on every token."


def _verdict_cautions(run: Run) -> Iterator[str]:
    if unused := run.contents.verdicts.unused_threshold:
        yield unused
    blank = sum(record.reward is not None and record.correct is None for record in run.contents.index)
    if blank and run.contents.verdicts.has_column:
        yield (
            f"The correctness column is empty for {count(blank, 'rollout')} with a reward. "
            "Accuracy and AUROC leave out such rollouts."
        )


def _blind_teachers(run: Run) -> Iterator[str]:
    settings = run.contents.provenance.settings
    blind = (pair.teacher for pair in run.contents.pairs if (its := settings.of_pair(pair)) and its.blind)
    for teacher in dict.fromkeys(blind):
        yield f"The teacher {teacher} saw no image. It is a text model, so it was given only the text."


def _sampler_cautions(run: Run) -> Iterator[str]:
    truncated = run.contents.provenance.imported.top_p_truncated
    if any(
        (score := record.score(STUDENT_PAIR)) and score.source == "sampler" for record in run.contents.index
    ):
        why = (
            "It sampled with top-p below 1 and renormalised them over the nucleus, so they are too high and "
            "the deltas are too low. A temperature other than 1 also scales them."
            if truncated
            else "If its temperature was not 1, or its top-p was below 1, they may be on a different scale "
            "from the teacher's."
        )
        yield (
            f"The student's log-probs are those that the sampler reported. {why} To recompute them, use "
            "`tokenwin score --rollouts`."
        )
    elif truncated:
        yield (
            "The rollouts were sampled with top-p below 1, so the mean delta, k1, k2 and k3 are biased "
            "estimates of the KL."
        )


def _missing_scores(run: Run) -> Iterator[str]:
    """One line, however many pairs and reasons there are."""
    missing = [
        (p, why)
        for p in (STUDENT_PAIR, *run.contents.pairs)
        for r in run.contents.index
        if (why := r.why_missing(p))
    ]
    if not missing or not run.contents.pairs:
        return
    names = list(dict.fromkeys(str(pair) for pair, _ in missing))
    who = ", ".join(names[:_NAMED]) + (f" and {len(names) - _NAMED} more" if len(names) > _NAMED else "")
    commonest = Counter(Failure.stored_as(why).kind for _, why in missing).most_common(_NAMED)
    kinds = ", ".join(f"{n} {kind}" for kind, n in commonest)
    if rest := len(missing) - sum(n for _, n in commonest):
        kinds += f", {rest} for other reasons"
    yield (
        f"Scores of {who} are missing ({kinds}). A comparison of two teachers or contexts uses only the "
        "rollouts that both have scored."
    )


def cautions_of_runs(runs: Mapping[str, Run]) -> list[str]:
    """Each caution once, after the names of the runs that it applies to."""
    names: dict[str, list[str]] = {}
    for name, run in runs.items():
        for caution in cautions(run):
            names.setdefault(caution, []).append(name)
    return [f"{', '.join(those)}: {caution}" for caution, those in names.items()]


def _unanswered(run: Run, metrics: pd.DataFrame, counts: dict[str, int]) -> Iterator[str]:
    if run.contents.verdicts.rewards_only:
        yield NO_ACCURACY
    if not run.contents.pairs:
        yield no_teacher()
        return
    if counts["n_problems"] < MIN_PROBLEMS:
        few = count(counts["n_problems"], "problem")
        yield (
            f"Cannot tell from {few} how much of this is chance. The metrics' intervals and the findings "
            f"need at least {MIN_PROBLEMS}."
        )
    ranking = "rank_correlation" if run.contents.verdicts.rewards_only else "auroc"
    for name, what in _MAIN.items():
        if name.startswith(("auroc", "rank_correlation")) and not name.startswith(ranking):
            continue
        rows = metrics[metrics["metric"] == name]
        has_value = rows["value"].notna().any()
        if rows["low"].notna().any() or (has_value and counts["n_problems"] < MIN_PROBLEMS):
            continue
        if name == f"{ranking}_within" and metrics[metrics["metric"] == ranking]["low"].isna().all():
            continue  # the line on the pooled figure has said why
        note = str(rows["note"].iloc[0]).removeprefix(f"{CANNOT_TELL} ")
        if name in ("auroc", "accuracy_gain") and not counts["n_graded"]:
            note = NEEDS_REWARDS + (
                " It also needs scoring with --teacher-samples." if name == "accuracy_gain" else ""
            )
        elif name.startswith("auroc") and has_value:
            note = f"This needs right and wrong rollouts in at least {MIN_PROBLEMS} problems."
        elif name == "accuracy_gain" and run.contents.verdicts.rewards_only:
            sampled = any(record.teacher_samples for record in run.contents.index)
            note = f"This needs {'' if sampled else '--teacher-samples and '}--right-above."
        yield f"Cannot tell {what}. {note}"
    contexts = {run.contents.signal.control, *(context for _, context in run.contents.pairs)} - {None}
    settings = run.contents.provenance.settings
    contexts -= {
        p.context for p in run.contents.pairs if (s := settings.of_pair(p)) and s.changes_only_images
    }
    contexts -= set(IMAGE_CONTROLS)
    if contexts - set(CONTROLS) and not contexts & set(CONTROLS[1:]) and not run.contents.is_from_arrays:
        wanted = " and ".join(f"--context {name}" for name in CONTROLS[:2] if name not in contexts)
        yield f"Cannot tell whether any text would do as the hint. This needs {wanted}."
