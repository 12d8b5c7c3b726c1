"""Saved figures, compiled by a real TeX or printed by Chromium, and read back by poppler."""

import os
import re
import subprocess

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

import tokenwin as tw
from tests.browser import find_chromium
from tests.builders import run
from tests.tex import need_tex
from tests.views.examples import with_deltas

ASCII = [
    "\\boxed",
    "{",
    "50",
    "%",
    "}",
    "}",
    " #1",
    " &",
    " a_b",
    "^^41",
    "~",
    " $x",
    " a--b",
    " <<c>>",
    ",,",
]
ASCII += [" ``q''", ' "x"', " \\end{document}", " \\input{x}", " !`", " a:b;c?"]
CHINESE = [" 答案", "是", "四十二", "。", "😀".encode()[:2], "😀".encode()[2:], " é≤π"]
PAPER = r"""\documentclass[twocolumn]{article}
\usepackage{xcolor,graphicx}
\pagestyle{empty}
\begin{document}
Before.
\begin{figure}[t]\input{passage}\caption{One.}\end{figure}
\begin{figure*}[t]\input{passage}\caption{Two.}\end{figure*}
After: 100\% "plain".
\end{document}
"""


@pytest.fixture(autouse=True)
def tools():
    need_tex()


@pytest.fixture
def chromium(monkeypatch):
    with sync_playwright() as playwright:
        monkeypatch.setenv("BROWSER_PATH", find_chromium(playwright))


def passage(pieces):
    """Every level of both signs, and an unscored token."""
    deltas = np.resize([0.1, -0.1, 0.5, -0.5, 1, -1, 2.5, -2.5, 0, np.nan], len(pieces))
    return tw.passage(run(with_deltas(0, deltas, pieces)))


def output_of(folder, *command):
    environment = os.environ | {"max_print_line": "1000"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, timeout=600)
    text = done.stdout.decode(errors="replace")
    assert done.returncode == 0, text[-2000:]
    return text


def compiled(folder, engine, name):
    log = output_of(folder, engine, "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", name)
    assert "Overfull" not in log
    return log


def text_in(pdf):
    """Without spaces, and without the position at the start of each line."""
    lines = output_of(pdf.parent, "pdftotext", "-layout", pdf.name, "-")
    return re.sub(r"(?m)^ *\d+ |\s", "", lines)


def joined(pieces):
    return b"".join(p if isinstance(p, bytes) else p.encode() for p in pieces).decode().replace(" ", "")


def size_of(pdf):
    """Of its one page, in inches."""
    facts = output_of(pdf.parent, "pdfinfo", pdf.name)
    assert re.search(r"Pages: +1\n", facts)
    return [float(points) / 72 for points in re.search(r"size: +([\d.]+) x ([\d.]+)", facts).groups()]


@pytest.mark.parametrize(("engine", "pieces"), [("lualatex", ASCII + CHINESE), ("pdflatex", ASCII)])
def test_the_latex_compiles_by_itself_and_its_text_survives(tmp_path, engine, pieces):
    passage(pieces).save(tmp_path / "passage.tex")
    assert "arning" not in compiled(tmp_path, engine, "passage.tex")
    assert joined(pieces) in text_in(tmp_path / "passage.pdf")
    assert size_of(tmp_path / "passage.pdf")[0] == pytest.approx(3.35, abs=0.01)
    output_of(tmp_path, "pdftoppm", "-png", "-singlefile", "passage.pdf", "page")
    pixels = np.asarray(Image.open(tmp_path / "page.png").convert("RGB"), int)
    for strongest in ((178, 24, 43), (33, 102, 172)):
        assert (np.abs(pixels - strongest).max(axis=2) <= 2).sum() > 100


def test_a_paper_inputs_it_twice_and_goes_on_as_before(tmp_path):
    passage(ASCII + CHINESE).save(tmp_path / "passage.tex", width=4)  # wider than this paper's column
    (tmp_path / "paper.tex").write_text(PAPER)
    compiled(tmp_path, "lualatex", "paper.tex")
    text = text_in(tmp_path / "paper.pdf")
    assert (text.count("答案是四十二。"), text.count("\\boxed{50%}}"), text.count("After:100%")) == (2, 2, 1)
    words = output_of(tmp_path, "pdftotext", "-bbox", "-l", "1", "paper.pdf", "-")
    assert max(map(float, re.findall(r'xMax="([\d.]+)"', words))) < 302  # where the first column ends


def test_pdflatex_sets_common_symbols_and_names_the_characters_that_it_lacks(tmp_path):
    passage(["答", " é≤π", " αβ≠∞√", "\n", "\t", "\x1b"]).save(tmp_path / "passage.tex")
    log = compiled(tmp_path, "pdflatex", "passage.tex")
    assert re.findall(r"no font has (U\+\w+)", log) == ["U+7B54"]
    assert "Use lualatex or xelatex" in log
    assert all(part in text_in(tmp_path / "passage.pdf") for part in ("U+7B54", "é", "\\x1b"))


def test_a_passage_as_pdf_is_one_page_of_text(tmp_path, chromium):
    passage(ASCII + CHINESE).save(tmp_path / "passage.pdf", width="page")
    assert joined(ASCII + CHINESE) in text_in(tmp_path / "passage.pdf")
    assert size_of(tmp_path / "passage.pdf")[0] == pytest.approx(6.75, abs=0.02)


def test_a_chart_as_pdf_has_a_columns_width_and_its_legend(tmp_path, chromium):
    tw.profile_chart(tw.sample().last(8), context="full").save(tmp_path / "chart.pdf")
    assert size_of(tmp_path / "chart.pdf")[0] == pytest.approx(3.25, abs=0.02)
    text = text_in(tmp_path / "chart.pdf")
    assert all(part in text for part in ("self/full", "SmolLM2-360M-Instruct/full", "positionfromtheend"))
