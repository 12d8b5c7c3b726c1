"""The explorer as a notebook widget. Importing this needs anywidget."""

import functools
import hashlib
import uuid
import zlib
from collections.abc import Iterator
from typing import Any, ClassVar

import anywidget
import ipywidgets
import msgspec
import pandas as pd
import traitlets
from IPython.display import publish_display_data

from tokenwin.analysis.bins import Axis
from tokenwin.errors import TokenwinError, gist
from tokenwin.run.contents import Contents
from tokenwin.run.records import Detail, Pair, Rollout
from tokenwin.run.run import Run
from tokenwin.run.tables import tokens_table
from tokenwin.views.explorer import bundle
from tokenwin.views.explorer.saved_picture import saved_picture
from tokenwin.views.explorer.viewer import Explorer
from tokenwin.views.explorer.wire import pack


@functools.cache
def _code() -> bytes:
    """The explorer with its Plotly, as a deflated JavaScript module."""
    # With a `module` of its own, plotly.js finds neither the notebook's loader nor its copy of Plotly.
    plotly = f"const module = {{ exports: {{}} }};\n{bundle.plotly_js().decode()}\nreturn module.exports;"
    explorer = f"{bundle.script('widget')}export default tokenwin.widget;"
    return zlib.compress(f"const Plotly = (() => {{ {plotly} }})();\n{explorer}\n".encode(), 1)


class _Shared(ipywidgets.Widget):  # type: ignore[misc]
    """Holds the explorer's code once for a kernel, and carries answers. static/loader.js says why."""

    _latest: ClassVar["_Shared | None"] = None
    # The first page clears this, and later ones ask. Sent unasked, it lets a busy kernel's widget draw.
    code = traitlets.Bytes(None, allow_none=True).tag(sync=True)

    @classmethod
    def get(cls) -> "_Shared":
        if cls._latest is None or cls._latest.comm is None:  # closed
            cls._latest = cls(code=_code())
        return cls._latest

    @functools.cached_property
    def digest(self) -> str:
        """By this a page knows code that it has already loaded, for another notebook or an earlier kernel."""
        return hashlib.sha256(_code()).hexdigest()


class _Selected(msgspec.Struct):
    """What is in view in the page. static/types.d.ts declares the same shape."""

    rollouts: list[int]
    axis: Axis | None  # None for the whole of an open rollout
    pairs: list[Pair]
    segment: str | None
    tie: float

    def spans(self, contents: Contents) -> Iterator[tuple[Rollout, slice]]:
        for number in sorted(self.rollouts):
            record = contents.entry(number).read(Detail.AMOUNTS)
            span = slice(0, record.n_tokens)
            if self.axis:
                starts, ends = self.axis.ranges(record.n_tokens, span)
                span = slice(int(starts[0]), int(ends[-1]))
            yield record, span


class ExplorerWidget(anywidget.AnyWidget):
    """The explorer in a notebook, as `tw.explore` returns it."""

    _esm = f"{bundle.script('loader')}export default tokenwin.loader;"
    _css = bundle.style()
    _shared = traitlets.Instance(_Shared).tag(sync=True, **ipywidgets.widget_serialization)
    _code_digest = traitlets.Unicode().tag(sync=True)
    _picture_class = traitlets.Unicode().tag(sync=True)  # by which the page hides the saved picture
    _opening = traitlets.Bytes(None, allow_none=True).tag(sync=True)  # the page clears it once it is drawn
    _selected = traitlets.Dict(default_value=None, allow_none=True).tag(sync=True)  # set by a user's change

    def __init__(self, explorer: Explorer) -> None:
        opening, shared = explorer.unpacked_opening(can_ask=True), _Shared.get()
        self._explorer, self._first_run, self._first_opening = explorer, explorer.run, pack(opening)
        self._picture = saved_picture(explorer.first_shown, opening, explorer.tie)
        super().__init__(
            _opening=self._first_opening,
            _shared=shared,
            _code_digest=shared.digest,
            _picture_class=f"tw-saved-{uuid.uuid4().hex}",
        )
        self.on_msg(self._receive)

    def _ipython_display_(self) -> None:
        # Two outputs, since JupyterLab shows only an error for an output whose widget is gone.
        if self.comm is not None and (widget := self._repr_mimebundle_()):
            publish_display_data(*widget)  # type: ignore[no-untyped-call]
        publish_display_data(self._picture.mime_bundle(self._picture_class))  # type: ignore[no-untyped-call]

    def __repr__(self) -> str:
        return f"<Explorer of {self._explorer.run!r}>"

    @property
    def run(self) -> Run:
        """The run that is shown, with the continuations and hints that you added in the explorer.

        Example:
            >>> tw.explore(tw.sample()).run.save("explored.parquet")  # doctest: +SKIP
        """
        return self._explorer.run

    def selection(self) -> pd.DataFrame:
        """Get the tokens that the explorer shows at this moment.

        Returns:
            Rows of `run.tokens()`. If a rollout is open, they are all of its tokens. Otherwise they are the
            rollouts and positions in the heatmap, after its filters and zoom. They follow the teachers,
            contexts, segment and tie that are chosen in the explorer.

        Example:
            >>> explorer = tw.explore(tw.sample().last(4))
            >>> int(explorer.selection().groupby("rollout").size().max())
            4
        """
        if self._selected is None:  # still the view that it opened with
            shown = self._explorer.first_shown
            spans = list(shown.spans(Detail.AMOUNTS))
            return tokens_table(shown.only_pairs(shown.pairs[:1]), spans, self._explorer.tie)
        contents, chosen = self.run.contents, msgspec.convert(self._selected, _Selected)
        pairs = [pair for pair in contents.pairs if pair in chosen.pairs]
        table = tokens_table(contents.only_pairs(pairs), list(chosen.spans(contents)), chosen.tie)
        return table[table["segment"] == chosen.segment].reset_index(drop=True) if chosen.segment else table

    def _receive(self, _: Any, message: dict[str, Any], __: Any) -> None:
        send = self._shared.send if message.get("shared") else self.send
        try:
            answer = _code() if message["id"] == "code" else self._answer(message["question"])
            send({"id": message["id"]}, [answer])
        except TokenwinError as error:
            send({"id": message["id"], "error": str(error)})
        except Exception as error:  # whatever it is, the page must not wait for ever
            send({"id": message["id"], "error": f"The kernel could not answer: {gist(error)}."})
            raise

    def _answer(self, question: dict[str, Any]) -> bytes:
        unchanged = self._explorer.timeline is None and self.run is self._first_run
        if question.get("type") == "opening" and unchanged:  # spares a reload the scan of a large run
            return self._first_opening
        return self._explorer.answer(question)
