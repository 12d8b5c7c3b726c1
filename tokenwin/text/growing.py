"""Render every start of a long chat, without passing the whole chat through the template for each."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate

from tokenwin.errors import InputError
from tokenwin.text.messages import MessageDict

Render = Callable[[Sequence[MessageDict]], str]
FEW_TURNS = 12  # up to here, whole renderings cost no more than the excerpts would


def rendered_up_to(render: Render, messages: Sequence[MessageDict], ends: Sequence[int]) -> Iterator[str]:
    """`render(messages[:end])` for each end.

    What a turn adds is read from an excerpt of the chat. An excerpt cannot show that a template counts turns,
    or rewrites older ones, so a stretch of additions is used only if it leads to the whole rendering.
    """
    turn = 0
    while turn < len(ends):
        text = render(messages[: ends[turn]])
        added = list(_additions(render, messages, ends, turn + 1)) if len(ends) > FEW_TURNS else []
        later = ends[turn + 1 : turn + 1 + len(added)]
        if added and _attempt(render, messages[: later[-1]]) == text + "".join(added):
            yield from accumulate(added, initial=text)
        else:
            yield text
            yield from (render(messages[:end]) for end in later)
        turn += 1 + len(added)


def _additions(
    render: Render, messages: Sequence[MessageDict], ends: Sequence[int], first: int
) -> Iterator[str]:
    """What each turn from `first` on adds to the opening and the turn before it, until one changes those."""
    for turn in range(first, len(ends)):
        excerpt = [*messages[: ends[0]], *messages[ends[max(turn - 2, 0)] : ends[turn - 1]]]
        before = _attempt(render, excerpt)
        after = _attempt(render, [*excerpt, *messages[ends[turn - 1] : ends[turn]]])
        if before is None or after is None or not after.startswith(before):
            return
        yield after[len(before) :]


def _attempt(render: Render, messages: Sequence[MessageDict]) -> str | None:
    """A template may reject an excerpt of a chat that it accepts."""
    with suppress(InputError):
        return render(messages)
    return None
