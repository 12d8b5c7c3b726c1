"""`from_arrays`: a run from the ids and log-probs that a training loop holds."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from tokenwin.errors import InputError
from tokenwin.inputs.arrays.batch import Batch, GivenProblem, GivenPrompt, Response
from tokenwin.inputs.foreign.importer import provenance_of
from tokenwin.inputs.foreign.tokenise import with_texts
from tokenwin.inputs.rows.asked import Asked, from_chat, from_text
from tokenwin.inputs.rows.messages import chat_in
from tokenwin.run.records import PROBLEM_NAME, PROMPT_HASH, STUDENT_PAIR, Prompt, Rollout, Score, json_text
from tokenwin.run.run import Run
from tokenwin.text.segments import RESPONSE, STOP, TOOL
from tokenwin.text.tokenizer import TextTokenizer, copy_of


def from_arrays(
    token_ids: Any,
    student_logprobs: Any,
    teacher_logprobs: Any,
    *,
    tokenizer: Any = None,
    rewards: Any = None,
    mask: Any = None,
    problems: Any = None,
    top_logprobs: int = 20,
    temperature: float | None = None,
    top_p: float | None = None,
    step: int | None = None,
    prompts: Any = None,
    finish: Any = None,
    sampler_logprobs: Any = None,
    values: Mapping[str, Any] | None = None,
) -> Run:
    """Make a run from the token ids and log-probs that a training loop holds.

    Give only the responses' tokens, not the prompts'. An argument with a value for each token may be a list
    of sequences, a padded 2-D array or tensor, or one flat sequence. All values are copied.

    Args:
        token_ids: The ids that the student sampled.
        student_logprobs: The student's log-prob of each of those tokens. With one more axis, they are its
            logits or log-probs over the whole vocabulary, where row i is the distribution that token i came
            from. Do not divide logits by the temperature.
        teacher_logprobs: The same for the teacher. For several, give a dict whose keys are names or
            (teacher, context) tuples.
        tokenizer: A Hugging Face name, a path or a transformers tokenizer, which gives tokens their text.
        rewards: Each response's reward.
        mask: 1 for each token that the student wrote. Zeros at either end of a row are padding, and zeros
            in between are a tool's output.
        problems: A number or name for each response's problem. Without it, responses with equal `prompts`
            count as samples of one problem.
        top_logprobs: How many of each model's likeliest tokens to keep from logits, for losses and the
            reward slope.
        temperature, top_p: How the responses were sampled, if these were not 1.
        step: The training step.
        prompts: Each response's prompt, as text, chat messages or token ids.
        finish: How each response ended: "stop" or "length".
        sampler_logprobs: The log-probs that the inference engine reported while sampling.
        values: A dict from names to the trainer's own numbers for each token or each response, such as
            {"advantage": advantages}.

    Example:
        >>> run = tw.from_arrays([[5, 9, 2]], [[-1.0, -0.5, -2.0]], [[-0.25, -0.5, -3.0]], rewards=[1])
        >>> run.tokens().delta.tolist()
        [0.75, 0.0, -1.0]
    """
    settings = Settings(tokenizer_of(tokenizer), top_logprobs, temperature, top_p)
    batch = Batch(
        *(token_ids, student_logprobs, teacher_logprobs, settings.pad_id),
        rewards=rewards,
        mask=mask,
        problems=problems,
        prompts=prompts,
        finish=finish,
        sampler_logprobs=sampler_logprobs,
        values=values,
    )
    responses = [batch.response(i, top_logprobs) for i in range(len(batch))]
    return Run(rollouts_of(responses, settings, None if step is None else whole_number("step", step)))


@dataclass(frozen=True)
class Settings:
    """What holds for every response."""

    tokenizer: TextTokenizer | None
    top_logprobs: int
    temperature: float | None
    top_p: float | None

    def __post_init__(self) -> None:
        whole_number("top_logprobs", self.top_logprobs)
        temperature, top_p = self.temperature, self.top_p
        if temperature is not None and not (isinstance(temperature, Real) and 0 <= temperature < np.inf):
            raise InputError(f"temperature must be 0 or more, not {temperature!r}.")
        if top_p is not None and not (isinstance(top_p, Real) and 0 < top_p <= 1):
            raise InputError(f"top_p must be above 0 and at most 1, not {top_p!r}.")

    @property
    def pad_id(self) -> int | None:
        return self.tokenizer.pad_id if self.tokenizer else None

    @property
    def provenance(self) -> str:
        imported = {"format": "arrays", "tokenizer": self.tokenizer and self.tokenizer.name}
        given = {"temperature": self.temperature, "top_p": self.top_p}
        sampling = {name: float(value) for name, value in given.items() if value is not None}
        return provenance_of(imported, **({"settings": sampling} if sampling else {}))


def whole_number(name: str, value: Any, least: int = 0) -> int:
    number = value.item() if getattr(value, "ndim", None) == 0 else value
    if not isinstance(number, Integral) or not least <= int(number) < 2**63:
        raise InputError(f"{name} must be a whole number, {least} or more, not {value!r:.40}.")
    return int(number)


def tokenizer_of(given: Any) -> TextTokenizer | None:
    """A tokenizer in memory may have tokens that its files lack, so it is copied and not loaded again."""
    given = getattr(given, "tokenizer", given)  # a processor's
    if hasattr(given, "backend_tokenizer"):
        return TextTokenizer(given.name_or_path, copy_of(given))
    given = getattr(given, "name_or_path", given)
    if not isinstance(given, str | os.PathLike | None):
        raise InputError("tokenizer must be a Hugging Face name, a path or a tokenizer of transformers.")
    return TextTokenizer(given) if given else None


def rollouts_of(responses: Sequence[Response], settings: Settings, step: int | None) -> list[Rollout]:
    records, samples, provenance = [], Counter[int](), settings.provenance
    for i, (response, problem) in enumerate(zip(responses, _problem_numbers(responses), strict=True)):
        ids, student, prompt = response.ids, response.models[STUDENT_PAIR], response.prompt
        scores = [
            Score(**pair._asdict(), source="import", **model.fields(student, ids))
            for pair, model in response.models.items()
        ]
        asked = _asked(prompt, settings.tokenizer, f"The prompt of response {i}")
        if prompt and (prompt.ids is not None or asked.logged is not None):
            scores[0].prompts = [Prompt(ids=prompt.ids, text=asked.logged)]
        segment = np.where(response.written, RESPONSE, TOOL)
        if response.finish == "stop":
            segment[-1:] = STOP
        record = Rollout(
            provenance=provenance,
            rollout=i,
            problem=problem,
            sample=samples[problem],
            step=step,
            messages=json_text(asked.messages),
            image_reason="Its images were not logged. --dataset supplies them." if asked.images else None,
            metadata=json_text(_metadata(response.problem, asked)),
            reward=response.reward,
            finish=response.finish,
            origin="ids",
            ids=ids,
            segment=segment,
            sampler_logprob=response.sampler_logprob,
            value_names=list(response.values),
            values=np.concatenate(list(response.values.values())) if response.values else None,
            scores=scores,
        )
        records.append(record)
        samples[problem] += 1
    return with_texts(records, settings.tokenizer) if settings.tokenizer else records


def _asked(prompt: GivenPrompt | None, tokenizer: TextTokenizer | None, where: str) -> Asked:
    if prompt and prompt.text is not None:
        return from_text(prompt.text, as_sent=False)
    if prompt and prompt.chat is not None:
        if (chat := chat_in(prompt.chat, where)) is None:
            raise InputError(f"{where} is not a list of chat messages: each needs a role and its content.")
        return from_chat(chat)
    if prompt and prompt.ids is not None and len(prompt.ids) and tokenizer:
        return from_text(tokenizer.vocabulary.spell(prompt.ids)[0].decode(errors="replace"), as_sent=True)
    return Asked()


def _metadata(problem: GivenProblem, asked: Asked) -> dict[str, Any]:
    """What it takes, besides the messages, to know the problem in another file."""
    if problem.name is not None:
        fields = {PROBLEM_NAME: problem.name, PROMPT_HASH: problem.prompt_hash}
    else:
        fields = {} if asked.messages else {PROBLEM_NAME: problem.prompt_hash}
    return {name: value for name, value in fields.items() if value is not None}


def _problem_numbers(responses: Sequence[Response]) -> list[int]:
    """Row numbers stay as they are. Other names are numbered as they come."""
    names = [response.problem.name for response in responses]
    keys = [response.problem.key or i for i, response in enumerate(responses)]
    if all(type(name) is int and 0 <= name < 2**63 for name in names) and len({*names}) == len({*keys}):
        return names
    numbers: dict[str | int, int] = {}
    return [numbers.setdefault(key, len(numbers)) for key in keys]
