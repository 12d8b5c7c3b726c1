"""Ask the student for a response, or have it play an environment, and make a rollout of that."""

from functools import partial

import numpy as np

from tokenwin.run.fields import problem_fields, response_fields
from tokenwin.run.records import NOT_SCORED, Rollout, Score
from tokenwin.scoring.planning.plan import Job, Plan
from tokenwin.scoring.sampling.episodes import played
from tokenwin.scoring.sampling.generating import generate
from tokenwin.text.formats import opens_thinking
from tokenwin.text.segments import segment_codes


async def sample_rollout(job: Job, plan: Plan) -> Rollout:
    student = plan.student
    assert student is not None
    prompt, seed = student.prompt(job.problem), plan.seed(job.problem, job.sample)
    spell = student.model.tokenizer.vocabulary.spell
    rollout = partial(
        Rollout,
        rollout=job.rollout,
        problem=job.problem,
        sample=job.sample,
        source=plan.sources.get(job.problem),
        seed=seed,
        **problem_fields(plan.problems[job.problem]),
        origin="sampled",
        scores=[Score(reason=NOT_SCORED, prompts=[prompt])],
    )
    if plan.environment:
        episode = await played(plan, student, job.problem, prompt, seed)
        data, byte_len = spell(episode.ids)
        record = rollout(
            finish=episode.finish,
            limit=episode.limit,
            **response_fields(data),
            ids=episode.ids,
            byte_len=byte_len,
            segment=episode.segment(prompt),
            sampler_logprob=episode.logprob,
            turns=episode.turns,
            pauses=np.array(episode.pauses) if episode.pauses else None,
        )
        if episode.grade:
            episode.grade.apply_to(record)
        return record
    sample = await generate(student.model, prompt, seed, plan.options)
    data, byte_len = spell(sample.ids)
    stopped, in_thinking = sample.finish == "stop", opens_thinking(prompt.text or "")
    return rollout(
        finish=sample.finish,
        **response_fields(data),
        ids=sample.ids,
        byte_len=byte_len,
        segment=segment_codes(data, byte_len, stopped=stopped, starts_in_thinking=in_thinking),
        sampler_logprob=sample.logprob,
    )
