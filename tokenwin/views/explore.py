"""`explore`: the explorer in a notebook."""

from __future__ import annotations

import importlib.util
from typing import TYPE_CHECKING

from tokenwin.errors import missing_extra
from tokenwin.run.delta import DEFAULT_TIE
from tokenwin.run.run import Run
from tokenwin.views.explorer import Explorer

if TYPE_CHECKING:
    from tokenwin.views.widget import ExplorerWidget


def explore(
    run: Run, n_bins: int = 200, *, align: str | None = None, tie: float = DEFAULT_TIE
) -> ExplorerWidget:
    """The explorer as a widget. Its `selection()` gives the tokens in view as a DataFrame.

    Rollouts come from the kernel as they are opened, so the run can be of any size.
    """
    if importlib.util.find_spec("anywidget") is None:
        raise missing_extra("The notebook widget", "notebook")
    from tokenwin.views.widget import ExplorerWidget

    return ExplorerWidget(Explorer(run, title="tokenwin", n_bins=n_bins, align=align, tie=tie, notes=[]))
