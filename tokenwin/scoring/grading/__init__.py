"""Grading: find a response's answer once, then compare it with the label by the label's kind."""

from tokenwin.scoring.grading.pool import Graders

__all__ = ["Graders"]
