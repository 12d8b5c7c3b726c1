"""Before any request: make each problem's images into pictures, and check who can see them."""

import os
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from tokenwin.errors import Failure, InputError, count, warn
from tokenwin.inputs.images import BadImage
from tokenwin.inputs.images.preparing import count_markers
from tokenwin.run.problem import Problem
from tokenwin.scoring.planning.plan import Plan
from tokenwin.scoring.prompts.hints import Hints
from tokenwin.scoring.prompts.scorer import Scorer
from tokenwin.text.pictures import MARKER

_THREADS = 8  # Pillow lets other threads run, and each holds one decoded image
_GIVE_DATASET = "To supply the images, give the original problem set with --dataset"


def prepare_images(plan: Plan, hints: Hints) -> None:
    """Problems with a bad image leave the plan. Every shard finds them, and the first counts them."""
    rows = [row for row, problem in plan.problems.items() if problem.images or problem.image_columns]
    if not rows:
        return

    def attempt(row: int) -> Problem | str:
        try:
            return hints.album.with_pictures(row, plan.problems[row])
        except BadImage as error:
            return f"problem {row}. {error}"

    with ThreadPoolExecutor(min(os.cpu_count() or 1, _THREADS)) as threads:
        results = list(threads.map(attempt, rows))
    bad = []
    for row, result in zip(rows, results, strict=True):
        if isinstance(result, Problem):
            plan.problems[row] = hints.problems[row] = result
        else:
            bad.append(result.rstrip("."))
            del plan.problems[row]
    if not plan.problems:
        raise InputError(f"No problem has usable images. See {bad[0]}.")
    if bad:
        warn(
            f"{count(len(bad), 'problem')} will be left out, because images are missing or unusable. See "
            f"{bad[0]}. Correcting an image changes the set of problems, so the next run will then need "
            "--overwrite or another --output."
        )
    if not plan.options.shard_of[0]:
        samples = plan.options.n_samples_per_prompt
        plan.left_out = Counter({str(Failure("bad image", reason)): samples for reason in bad})


def check_student_sees(plan: Plan) -> None:
    if plan.student and plan.has_images and not plan.student.model.sees_images:
        model = plan.student.model
        raise InputError(
            f"These problems have images, but the student {model.label} cannot see any. "
            + (
                "Name a vision-language model with --student. A text model can only be a teacher."
                if not model.info.sees_images
                else f"The tokenizer {model.tokenizer.name} belongs to a text model. Correct --tokenizer."
            )
        )


def warn_of_absent_images(plan: Plan) -> None:
    """A vision-language model scores a prompt that has lost its image, and the values look plausible."""
    if not any(scorer.model.sees_images for scorer in plan.scorers):
        return
    marked = [row for row, problem in plan.problems.items() if not problem.images and count_markers(problem)]
    is_decoded = plan.earlier.imported.prompts in ("question", "rebuilt") and all(
        record.origin != "ids" for record in plan.given or ()
    )
    student_sees = plan.student is not None and plan.student.model.sees_images
    if marked:
        advice = "Put the images in a column called 'images'" if plan.given is None else _GIVE_DATASET
        warn(
            f"In {count(len(marked), 'problem')}, such as problem {marked[0]}, the prompt has {MARKER} but "
            f"there is no image, so the models read that marker as text. {advice}."
        )
    elif student_sees and is_decoded and plan.options.dataset is None and not plan.has_images:
        warn(
            "The student is a vision-language model, but these rollouts hold no images, so they are scored "
            "on their text alone. Logs such as verl's drop images without a trace. If the prompts had any, "
            f"these scores are wrong. {_GIVE_DATASET}."
        )


def settle_blind_teachers(plan: Plan) -> None:
    """They get the text alone. Under other images they would score the same, as if seeing did not matter."""
    blind = [teacher for teacher in plan.teachers if not teacher.model.sees_images]
    for label in dict.fromkeys(teacher.model.label for teacher in blind):
        own = [teacher for teacher in blind if teacher.model.label == label]
        pointless = [teacher for teacher in own if teacher.context.shows_other_images]
        if len(pointless) == len(own):
            raise InputError(
                f"The teacher {label} cannot see images, so it cannot be scored under {_names(own)}. "
                "Name a vision-language model, or add a context such as same_as_student."
            )
        plan.teachers = [teacher for teacher in plan.teachers if all(teacher is not p for p in pointless)]
        if plan.has_images or pointless:
            warn(
                f"The teacher {label} cannot see images, so it gets the text alone."
                + (f" It is not scored under {_names(pointless)}." if pointless else "")
            )


def _names(teachers: Sequence[Scorer]) -> str:
    return " and ".join(teacher.context.name for teacher in teachers)
