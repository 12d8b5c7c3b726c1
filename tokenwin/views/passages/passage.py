"""`passage`: part of a rollout as coloured text, for a notebook or a paper."""

from dataclasses import replace
from pathlib import Path

from tokenwin import files
from tokenwin.errors import InputError
from tokenwin.run.delta import DEFAULT_TIE, check_tie
from tokenwin.run.run import Run, check_run
from tokenwin.views import image
from tokenwin.views.choice import Names, chosen_pairs, positions_of
from tokenwin.views.paper import Width, inches_of, output_path
from tokenwin.views.passages.excerpt import Excerpt
from tokenwin.views.passages.latex import as_latex
from tokenwin.views.passages.layout import Layout, lay_out
from tokenwin.views.passages.svg import as_svg
from tokenwin.views.passages.web import as_block, as_page

_PRINTED = (".pdf", ".png")
_TALLEST = 200  # inches: the largest page that PDF allows
_MOST_IN_NOTEBOOK = 8192  # tokens, over all pairs, since a notebook stores its outputs
_MOST_OF_QUESTION = 300  # characters
_NOTEBOOK_INCHES = 5.5  # about 90 characters


class Passage:
    """Coloured text with a legend, as `tw.passage` returns it. A notebook shows it, and `save` writes it."""

    def __init__(self, excerpt: Excerpt) -> None:
        self._excerpt = excerpt

    def __str__(self) -> str:
        return f"{self._excerpt.title}; {', '.join(str(track.pair) for track in self._excerpt.tracks)}"

    def __repr__(self) -> str:
        return f"<Passage: {self}>"

    def _repr_html_(self) -> str:
        whole, heading = self._excerpt, self._heading()
        n = max(_MOST_IN_NOTEBOOK // len(whole.tracks), 1)
        shown = replace(whole, texts=whole.texts[:n], bounds=whole.bounds[: n + 1])
        if len(whole.texts) > n:
            heading.append(
                f"A notebook shows it only as far as token {shown.bounds[-1] - 1:,}. "
                'Choose a range with start= and end=, or get it all with .save("passage.html").'
            )
        return as_block(lay_out(shown, _NOTEBOOK_INCHES), heading)

    def save(self, path: files.PathLike, *, width: Width = None) -> None:
        """Write the passage to a file, in the format that its name ends in.

        Args:
            path: A name that ends in .svg, .pdf, .png, .html or .tex. PDF and PNG need the `images` extra.
                A paper can input the .tex file, which also compiles by itself.
            width: "column" (3.25 inches), "page" (6.75 inches) or a number of inches. The lines are broken
                to fit, and the font keeps its size. The default is "column", or "page" for HTML.

        Example:
            >>> import tempfile
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     tw.passage(tw.sample(), 17, end=40).save(f"{folder}/passage.tex", width=5.5)
        """
        target, title = checked_output(path), self._excerpt.title
        suffix = target.suffix.lower()
        layout = lay_out(self._excerpt, inches_of(width, "page" if suffix == ".html" else "column"))
        if suffix == ".html":
            data = as_page(layout, self._heading()).encode()
        else:
            self._check_height(layout)
            text = as_latex(layout, title) if suffix == ".tex" else as_svg(layout, title)
            data = image.printed(text, target, *layout.inches) if suffix in _PRINTED else text.encode()
        with files.replacing(target) as file:
            file.write(data)

    def _heading(self) -> list[str]:
        question = self._excerpt.question
        question = question if len(question) <= _MOST_OF_QUESTION else f"{question[:_MOST_OF_QUESTION]}..."
        return [self._excerpt.title, *([f"Question: {question}"] if question else [])]

    def _check_height(self, layout: Layout) -> None:
        bounds, height = self._excerpt.bounds, layout.inches[1]
        if height > _TALLEST:
            raise InputError(
                f"{self._excerpt.title} would make a figure {height:,.0f} inches tall, and the limit is "
                f"{_TALLEST}. Choose a start and an end: about {9 * (bounds[-1] - bounds[0]) / height:,.0f} "
                "tokens fill the height of a page. Or save it as .html, which holds any length."
            )


def passage(
    run: Run,
    rollout: int | None = None,
    start: int | None = None,
    end: int | None = None,
    *,
    teacher: Names = None,
    context: Names = None,
    tie: float = DEFAULT_TIE,
) -> Passage:
    """Show a rollout, or a range of it, as text coloured by what each teacher raises and lowers.

    Raised tokens are red. Lowered ones are blue and underlined, so the sign survives a greyscale print.
    With several (teacher, context) pairs, each line is repeated once for each, token under token.

    Args:
        run: The run. Its `where`, `first`, `last`, `minus` and `with_loss` all apply.
        rollout: The rollout's number. The default is the run's first.
        start: The position of the first token to show. A negative one counts from the end, as in a slice.
        end: The position to stop before.
        teacher: A teacher's name, or a list of names. The default is every teacher.
        context: A context's name, or a list of names. The default is every context.
        tie: Deltas within this many nats of 0 are left uncoloured.

    Returns:
        A passage, which shows itself in a notebook. `.save(path)` writes it as SVG, PDF, PNG, HTML or LaTeX.

    Example:
        >>> tw.passage(tw.sample(), 17, end=40, teacher="self", context=["answer_only", "wrong_answer"])
        <Passage: Rollout 17, tokens 0 to 39 of 88; self / answer_only, self / wrong_answer>
    """
    check_run(run)
    if not len(run):
        raise InputError("This run has no rollouts to draw. Check your `where`.")
    contents = run.contents
    entry = contents.index[0] if rollout is None else contents.entry(rollout)
    pairs, positions = chosen_pairs(contents, teacher, context), positions_of(contents, entry, start, end)
    return Passage(Excerpt.of(contents, entry, pairs, positions, check_tie(tie)))


def checked_output(path: files.PathLike) -> Path:
    return output_path(path, (".svg", *_PRINTED, ".html", ".tex"), _PRINTED)
