"""The explorer as a notebook widget. Importing this needs anywidget."""

import zlib
from typing import Any, ClassVar

import anywidget
import ipywidgets
import pandas as pd
import traitlets

from tokenwin.analysis.bins import Axis
from tokenwin.errors import InputError
from tokenwin.run.records import Detail
from tokenwin.run.run import Run
from tokenwin.run.tables import tokens_table
from tokenwin.views import bundle
from tokenwin.views.explorer import Explorer


def _module() -> str:
    # With a `module` of its own, plotly.js finds neither the notebook's loader nor its copy of Plotly.
    plotly = f"const module = {{ exports: {{}} }};\n{bundle.plotly_js().decode()}\nreturn module.exports;"
    explorer = f"{bundle.script('widget')}export default tokenwin.widget;"
    return f"const Plotly = (() => {{ {plotly} }})();\n{explorer}\n"


class _Shared(ipywidgets.Widget):  # type: ignore[misc]
    """Holds the explorer's code once for a kernel, and carries answers. static/loader.js says why."""

    _latest: ClassVar["_Shared | None"] = None
    code = traitlets.Bytes().tag(sync=True)

    @classmethod
    def get(cls) -> "_Shared":
        if cls._latest is None or cls._latest.comm is None:  # closed
            cls._latest = cls(code=zlib.compress(_module().encode(), 1))
        return cls._latest


class ExplorerWidget(anywidget.AnyWidget):
    _esm = f"{bundle.script('loader')}export default tokenwin.loader;"
    _shared = traitlets.Instance(_Shared).tag(sync=True, **ipywidgets.widget_serialization)
    _css = bundle.style()
    _opening = traitlets.Bytes().tag(sync=True)
    _selected = traitlets.Dict().tag(sync=True)  # written by the page

    def __init__(self, explorer: Explorer) -> None:
        super().__init__(_opening=explorer.opening(can_ask=True), _shared=_Shared.get())
        self._explorer = explorer
        self.on_msg(self._answer)

    def __repr__(self) -> str:
        return f"<Explorer of {self._explorer.run!r}>"

    @property
    def run(self) -> Run:
        """The run that is shown, with the continuations and hints that were added in the page."""
        return self._explorer.run

    def selection(self) -> pd.DataFrame:
        """The rows of `run.tokens()` for the open rollout or, if none is open, for the heatmap as shown."""
        run, chosen = self._explorer.run, self._selected
        if not chosen:  # not drawn yet
            spans = list(self._explorer.first_shown.spans(Detail.AMOUNTS))
            return tokens_table(run.contents.only_pairs(run.contents.pairs[:1]), spans, self._explorer.tie)
        spans = []
        for record in (run.contents.entry(n).read(Detail.AMOUNTS) for n in sorted(chosen["rollouts"])):
            span = slice(0, record.n_tokens)
            if chosen["axis"]:
                starts, ends = Axis(**chosen["axis"]).ranges(record.n_tokens, span)
                span = slice(int(starts[0]), int(ends[-1]))
            spans.append((record, span))
        pairs = [pair for i, pair in enumerate(run.contents.pairs) if i in chosen["pairs"]]
        table = tokens_table(run.contents.only_pairs(pairs), spans, chosen["tie"])
        return (
            table
            if chosen["segment"] == "all"
            else table[table["segment"] == chosen["segment"]].reset_index(drop=True)
        )

    def _answer(self, _: Any, message: dict[str, Any], __: Any) -> None:
        if message["id"] == "code":
            self.send({"id": "code"}, [self._shared.code])
            return
        send = self._shared.send if message.get("shared") else self.send
        try:
            answer = self._explorer.answer(message["question"])
            if (
                message["question"].get("type") == "opening"
            ):  # after a reload, the view may need the new pairs
                self._opening = answer
            send({"id": message["id"]}, [answer])
        except InputError as error:
            send({"id": message["id"], "error": str(error)})
