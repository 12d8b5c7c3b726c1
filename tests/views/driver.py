"""Drives the explorer in a browser as a user does, with the mouse and the controls."""

import numpy as np

from tokenwin.views.explorer import Explorer
from tokenwin.views.page import write_page


def write(run, path, n_bins=200, align=None, tie=0.05):
    write_page(Explorer(run, title=path.name, n_bins=n_bins, align=align, tie=tie, notes=[]), path)
    return path


class Driver:
    def __init__(self, page, url=None):
        self.page = page
        if url is not None:
            page.goto(url if isinstance(url, str) else url.as_uri())
        self.settle()

    def settle(self):
        self.page.wait_for_selector(".tw[aria-busy=false]")
        # A change of size is seen a frame later, and draws again.
        self.page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
        self.page.wait_for_selector(".tw[aria-busy=false]")

    def set(self, **controls):
        for name, value in controls.items():
            control = self.page.locator(f".tw [name={name}]")
            if isinstance(value, bool):
                control.set_checked(value)
            elif control.evaluate("control => control.tagName") == "SELECT":
                control.select_option(str(value))
            else:
                control.fill(str(value))
            self.settle()

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
            self.settle()

    def trace(self, name="heatmap", field="z"):
        """A drawn trace's values, or None if there is no such trace."""
        found = self.page.locator(".tw-plot").evaluate(
            """(plot, [name, field]) => {
                const values = plot.data.find(trace => trace.name === name)?.[field];
                return values && Array.from(values, line => line?.length ? Array.from(line) : line);
            }""",
            [name, field],
        )
        return None if found is None else np.array(found, float)

    def point(self, line, column):
        """The middle of a cell, on the screen."""
        lines, columns = self.trace().shape
        box = self.page.locator(".tw-plot .draglayer .xy .nsewdrag").bounding_box()
        across, down = (column + 0.5) / columns, (line + 0.5) / lines
        return box["x"] + box["width"] * across, box["y"] + box["height"] * down

    def hover(self, line, column):
        self.page.mouse.move(*self.point(line, column), steps=2)
        return self.page.locator(".tw-tooltip")

    def click(self, line, column):
        self.hover(line, column).wait_for()
        self.page.mouse.down()
        self.page.mouse.up()
        self.page.wait_for_selector(".tw-reader .tw-text", state="attached")
        self.settle()

    def token(self, position):
        return self.page.locator(f".tw-token[data-position='{position}']")

    def colour(self, position):
        """Which way a token is coloured: red, blue or none."""
        css = self.token(position).evaluate("token => getComputedStyle(token).backgroundColor")
        red, _, blue = (float(part) for part in css[css.index("(") + 1 : -1].split(",")[:3])
        return "red" if red > blue else "blue" if blue > red else "none"

    def text(self, selector=".tw-text"):
        return self.page.locator(selector).text_content()
