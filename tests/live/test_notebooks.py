"""Every notebook runs from top to bottom in a real kernel. One of them runs a real model."""

import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

FOLDER = Path(__file__).parents[2] / "notebooks"


@pytest.mark.parametrize("name", sorted(path.name for path in FOLDER.glob("*.ipynb")))
def test_it_runs_and_draws(name, tmp_path):
    notebook = nbformat.read(FOLDER / name, as_version=4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs or re.search(r"\b(def|lambda|class)\b", cell.source) for cell in code)
    # It runs in a copy of the clone's layout, so that what it saves stays out of the clone.
    (tmp_path / "sample_data").symlink_to(FOLDER.with_name("sample_data"))
    (folder := tmp_path / "notebooks").mkdir()
    NotebookClient(notebook, timeout=900, resources={"metadata": {"path": folder}}).execute()
    kinds = {kind for cell in code for output in cell.outputs for kind in output.get("data", ())}
    assert kinds & {"application/vnd.plotly.v1+json", "application/vnd.jupyter.widget-view+json"}
