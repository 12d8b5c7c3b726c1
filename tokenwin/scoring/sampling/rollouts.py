"""Ask a model for a response, and make a rollout of the student's."""

import numpy as np

from tokenwin.backends.protocol import ModelInput, Sample, SampleRequest
from tokenwin.run.records import NOT_SCORED, Prompt, Rollout, Score, problem_fields, response_fields
from tokenwin.scoring.options import Options
from tokenwin.scoring.planning.models import Model
from tokenwin.scoring.planning.plan import Job, Plan
from tokenwin.text.formats import opens_thinking
from tokenwin.text.segments import segment_codes


async def sample_rollout(job: Job, plan: Plan) -> Rollout:
    student = plan.student
    assert student is not None
    prompt, seed = student.prompt(job.problem), plan.seed(job.problem, job.sample)
    sample = await generate(student.model, prompt, seed, plan.options)
    data, byte_len = student.model.tokenizer.vocabulary.spell(sample.ids)
    stopped, in_thinking = sample.finish == "stop", opens_thinking(prompt.text or "")
    return Rollout(
        rollout=job.rollout,
        problem=job.problem,
        sample=job.sample,
        source=plan.sources.get(job.problem),
        seed=seed,
        **problem_fields(plan.problems[job.problem]),
        finish=sample.finish,
        origin="sampled",
        **response_fields(data),
        ids=sample.ids,
        byte_len=byte_len,
        segment=segment_codes(data, byte_len, stopped=stopped, starts_in_thinking=in_thinking),
        sampler_logprob=sample.logprob,
        scores=[Score(reason=NOT_SCORED, prompts=[prompt])],
    )


async def generate(
    model: Model, prompt: Prompt, seed: int, options: Options, room: int | None = None
) -> Sample:
    assert prompt.ids is not None
    model.check_sendable(prompt.ids, np.zeros(1, np.int32))  # there must be room for one token
    room = room or options.max_new_tokens
    if model.info.max_tokens is not None:
        room = min(room, model.info.max_tokens - len(prompt.ids))
    request = SampleRequest(
        ModelInput(prompt.ids, tuple(prompt.images)),
        room,
        options.temperature,
        options.top_p,
        seed,
        model.tokenizer.eos_ids,
    )
    sample = await model.backend.generate(request)
    model.check_weights(sample.weight_version)
    return sample
