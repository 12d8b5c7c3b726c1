"""`--prompt-template`: a question built from a row's columns with Jinja."""

import os

import jinja2
import jinja2.meta
from jinja2.sandbox import ImmutableSandboxedEnvironment

from tokenwin import files
from tokenwin.errors import InputError, gist
from tokenwin.inputs.rows.row import Row
from tokenwin.inputs.tables.cells import parsed_cell

_JINJA = ImmutableSandboxedEnvironment(undefined=jinja2.StrictUndefined)


class PromptTemplate:
    def __init__(self, given: files.PathLike) -> None:
        text = os.fspath(given)
        text = text if "{" in text else files.text(files.existing(text))
        try:
            self.columns = jinja2.meta.find_undeclared_variables(_JINJA.parse(text))
            self._template = _JINJA.from_string(text)
        except jinja2.TemplateSyntaxError as error:
            raise InputError(
                f"--prompt-template, line {error.lineno}, is not valid Jinja: {error}."
            ) from error
        if not self.columns:
            raise InputError(
                "--prompt-template names no column. Write each in double braces: {{ question }}."
            )

    def render(self, row: Row) -> str:
        """An empty cell is empty text. `row` holds the columns too, for names with spaces."""
        values = {str(name): "" if value is None else value for name, value in row.values.items()}
        if row.delimiter:  # lists and objects, as the table had them before it was saved
            values |= {
                name: parsed_cell(text, row.where) for name, text in values.items() if _is_literal(text)
            }
        try:
            return self._template.render({"row": values} | values)
        except Exception as error:  # a template can raise anything
            raise InputError(
                f"--prompt-template fails on {row.where}: {gist(error)}. The row's columns are: "
                f"{', '.join(values)}."
            ) from error


def _is_literal(text: object) -> bool:
    return str(text).startswith(("['", '["', "[{", "{'", '{"'))
