"""Drives the explorer in a browser as a user does, with the mouse and the controls."""

import contextlib
import json

import numpy as np

from tokenwin.views.explorer.page import write_page
from tokenwin.views.explorer.viewer import Explorer

TYPED = ("tie", "scale", "k", "bins", "search")
# Idle for two frames running, since a change of size is seen a frame later, and draws again.
SETTLE = """async () => {
    const deadline = Date.now() + 60000;
    for (let idle = 0; idle < 3; ) {
        if (Date.now() > deadline) throw new Error("The explorer did not finish drawing");
        idle = document.querySelector(".tw[aria-busy=false]") ? idle + 1 : 0;
        if (idle < 3) await new Promise(requestAnimationFrame);
    }
}"""

PIXELS = """async ([line, lines, columns]) => {
    const images = [...document.querySelectorAll(".subplot.xy .hm image")];
    const [width, height] = ["width", "height"].map(name => Number(images[0].getAttribute(name)));
    const canvas = new OffscreenCanvas(width, height).getContext("2d");
    for (const { href } of images) {
        const image = Object.assign(new Image(), { src: href.baseVal });
        await image.decode();
        canvas.drawImage(image, 0, 0, width, height);
    }
    return Array.from({ length: columns }, (_, column) => {
        const [x, y] = [width * (column + 0.5) / columns, height * (line + 0.5) / lines];
        const { data } = canvas.getImageData(x, y, 1, 1);
        return "#" + [...data.slice(0, 3)].map(byte => byte.toString(16).padStart(2, "0")).join("");
    });
}"""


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
        self.page.evaluate(SETTLE)

    def set(self, **controls):
        for name, value in controls.items():
            control = self.page.locator(f".tw [name={name}]")
            if isinstance(value, bool):
                control.set_checked(value)
            elif name in TYPED:
                control.fill(str(value))
            else:
                control.select_option(str(value))
            self.settle()

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
            self.settle()

    def trace(self):
        """The heatmap's cells, with NaN for a gap. They come as JSON, which is far faster."""
        cells = "plot => JSON.stringify(plot.data[0].z.map(line => Array.from(line)))"
        return np.array(json.loads(self.page.locator(".tw-plot").evaluate(cells)), float)

    def margin(self, name):
        """The values drawn around the heatmap: "profile", "tokens", "reward" or "length"."""
        values = "(margins, name) => Array.from(margins.data[name])"
        return np.array(self.page.locator(".tw-margins").evaluate(values, name), float)

    def point(self, line, column):
        """The middle of a cell, on the screen."""
        lines, columns = self.trace().shape
        box = self.page.locator(".tw-plot .draglayer .xy .nsewdrag").bounding_box()
        across, down = (column + 0.5) / columns, (line + 0.5) / lines
        return box["x"] + box["width"] * across, box["y"] + box["height"] * down

    def hover(self, line, column):
        self.page.mouse.move(0, 0)  # or the last cell's tooltip would pass for this one's
        self.page.mouse.move(*self.point(line, column), steps=2)
        return self.page.locator(".tw-tooltip")

    def click(self, line, column):
        self.hover(line, column).wait_for()
        with self.drawing():
            self.page.mouse.down()
            self.page.mouse.up()

    def drag(self, start, end):
        """From the middle of one (line, column) to that of another."""
        start, end = self.point(*start), self.point(*end)
        with self.drawing():
            self.page.mouse.move(*start)
            self.page.mouse.down()
            self.page.mouse.move(*end, steps=3)
            self.page.mouse.up()

    def go(self, fragment):
        """Edit the address after its #."""
        with self.drawing():
            self.page.evaluate("fragment => { location.hash = fragment; }", fragment)

    @contextlib.contextmanager
    def drawing(self):
        """Waits for a change that starts some time after the action."""
        self.settle()
        self.page.locator(".tw").evaluate("root => root.removeAttribute('aria-busy')")
        yield
        self.settle()

    def axis(self, name):
        return self.page.locator(".tw-plot").evaluate("(plot, name) => plot.layout[name]", name)

    def rows(self):
        """The labels down the heatmap's side."""
        return [int(label) for label in self.page.locator(".ytick").all_text_contents()]

    def labels(self):
        return self.page.locator(".tw-labels span").all_text_contents()

    def selected(self):
        return int(self.page.locator(".tw-selected").get_attribute("data-position"))

    def card(self):
        """The cells of the selected token's table, without its heading."""
        return [row.locator("td").all_text_contents() for row in self.page.locator(".tw-card tr").all()[1:]]

    def pixels(self, line):
        """The colour of each cell in a line of the heatmap, as Plotly has painted it."""
        return self.page.evaluate(PIXELS, [line, *self.trace().shape])

    def colours(self, of="backgroundColor"):
        return [self.colour(i, of) for i in range(self.page.locator(".tw-token").count())]

    def token(self, position):
        return self.page.locator(f".tw-token[data-position='{position}']")

    def colour(self, position, of="backgroundColor"):
        """Which way a token is coloured: red, blue or none."""
        css = self.token(position).evaluate("(token, of) => getComputedStyle(token)[of]", of)
        red, _, blue = (float(part) for part in css[css.index("(") + 1 : -1].split(",")[:3])
        return "red" if red > blue else "blue" if blue > red else "none"

    def text(self, selector=".tw-text"):
        return self.page.locator(selector).text_content()


def assert_cells(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=2e-4)
