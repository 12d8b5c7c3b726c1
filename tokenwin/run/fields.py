"""A response and a problem, as the fields in which a rollout stores them."""

import base64
from typing import Any

from tokenwin.run.problem import Problem, UnreadImage
from tokenwin.run.records import json_text


def response_fields(data: bytes) -> dict[str, Any]:
    try:
        return {"response": data.decode()}
    except UnicodeDecodeError:
        return {"response": data.decode(errors="replace"), "response_base64": base64.b64encode(data).decode()}


def problem_fields(problem: Problem) -> dict[str, Any]:
    return {
        "messages": json_text(problem.messages),
        "answer": problem.answer,
        "solution": problem.solution,
        "metadata": json_text(problem.metadata),
        **({"tools": json_text(problem.tools)} if problem.tools else {}),
        **(_image_fields(problem) if problem.images or problem.image_columns else {}),
    }


def _image_fields(problem: Problem) -> dict[str, Any]:
    """To be stored, the problem must have been through `inputs.images.prepared`."""
    unread = next((image for image in problem.images if isinstance(image, UnreadImage)), None)
    return {
        "images": [] if unread else list(problem.images),
        "image_columns": dict(problem.image_columns),
        "image_reason": unread and unread.reason,
    }
