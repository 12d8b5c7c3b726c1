// The overview pane: draws the figure, and turns hovers, clicks and zooms into rollouts and tokens.

import { MAX_BINS, TOOL, clamp, layoutOf, rangesOf } from "./bins.js";
import { describeRollout } from "./card.js";
import { button, count, element, number, escaped, tooltipIn, visible } from "./dom.js";
import { MARGIN, PROFILE_HEIGHT, SIDE_WIDTH, coordinatesOf, layoutFor, tracesOf } from "./figure.js";
import { marginsOf } from "./margins.js";
import { NET_WINNER, binScale, figureOf, legendOf, paletteOf, quantityOf, tokenScale } from "./palette.js";
import { pictureOf, rowsShown } from "./rows.js";
import { measureOf, textAt, shownValues } from "./values.js";
import { sizeWord } from "./view.js";
import { NO_ZOOM } from "./zoom.js";

const CONFIG = {
  displayModeBar: false,
  doubleClick: false,
  showTips: false,
  showAxisDragHandles: false,
  typesetMath: false,
};
const CHROME = MARGIN.t + MARGIN.b + PROFILE_HEIGHT;
const MAX_ROW_HEIGHT = 64;
const [CHARACTER_WIDTH, LINE_HEIGHT] = [6.1, 11]; // of a label, in pixels

export class Overview {
  /** @param {Manifest} manifest @param {Source} source @param {Change} change @param {ReturnType<typeof tooltipIn>} tooltip */
  constructor(manifest, source, change, tooltip) {
    this.manifest = manifest;
    this.source = source;
    this.change = change;
    this.tooltip = tooltip;
    this.plot = element("div", "tw-plot");
    this.margins = element("div");
    this.labels = element("div", "tw-labels");
    this.marker = element("div", "tw-marker");
    this.cursor = element("div", "tw-cursor");
    this.empty = element("p", "tw-empty");
    this.frame = element(
      "div",
      "tw-frame",
      this.plot,
      this.margins,
      this.labels,
      this.marker,
      this.cursor,
      this.empty,
    );
    Object.assign(this.frame, { tabIndex: 0, role: "group", ariaLabel: "Heatmap. Press ? for its keys" });
    this.legend = element("div", "tw-legend");
    this.status = element("span", "tw-status");
    this.reset = button("Reset zoom", "Reset zoom (0)", () => change(NO_ZOOM));
    this.pane = element(
      "section",
      "tw-overview",
      element("div", "tw-bar", this.legend, this.status, this.reset),
      this.frame,
    );
    this.plot.addEventListener("mouseleave", () => this.leave());
    /** @type {{picture: Picture, grid: Grid, view: View, palette: Palette, width: number, height: number} | null} */
    this.drawn = null;
    this.unlabelled = false;
    this.marked = -1; // the open row
    this.hovers = 0;
    this.zooms = 0; // each moves Plotly's axes off the cells' edges, even if the view stays the same
    this.listening = false;
    this.lastRoom = { width: 0, height: 0 };
  }

  /** While hidden it keeps its last size. JupyterLab hides it during a change of theme, too briefly to count as a resize. */
  get room() {
    const { clientWidth: width, clientHeight: height } = this.frame;
    if (width) this.lastRoom = { width, height };
    return this.lastRoom;
  }

  /** @param {Grid} grid @param {Axis} axis @param {number[]} ordered @param {View} view @param {Theme} theme */
  async draw(grid, axis, ordered, view, theme) {
    const { manifest } = this;
    const picture = pictureOf(grid, axis, ordered, view, manifest);
    const { single } = layoutOf(axis);
    const perToken = single && picture.pooled === 1;
    const palette = paletteOf(
      view,
      perToken ? tokenScale(view, manifest) : binScale(picture.values, view, manifest.signal),
      theme,
      manifest.signal,
    );
    this.legend.replaceChildren(
      ...legendOf(palette, view, manifest, perToken ? "" : view.stat === "mean" ? "mean " : "most extreme "),
    );
    this.status.textContent = statusOf(picture, view, manifest);
    this.reset.hidden = view.from === view.to && view.top === view.bottom;
    this.labels.replaceChildren();
    this.margins.hidden = !ordered.length;
    this.empty.textContent = manifest.rollouts.rollout.length
      ? whyEmpty(picture, view)
      : "No rollout has arrived yet.";
    this.empty.hidden = !this.empty.textContent;
    this.plot.hidden = !ordered.length;
    this.pane.classList.remove("tw-outdated");
    this.drawn = null;
    if (!ordered.length) return;

    const lines = picture.values.length;
    const height = clamp(
      this.room.height,
      CHROME + Math.max(lines, 60),
      CHROME + Math.max(lines * MAX_ROW_HEIGHT, 60),
    );
    const size = { width: Math.max(this.room.width, 320), height };
    await Plotly.react(
      this.plot,
      tracesOf(picture, palette, theme),
      layoutFor(picture, theme, manifest, size),
      CONFIG,
    );
    this.drawn = {
      picture,
      grid,
      view,
      palette,
      width: size.width - MARGIN.l - MARGIN.r - SIDE_WIDTH,
      height: height - CHROME,
    };
    this.margins.replaceChildren(marginsOf(picture, view, theme, manifest, this.drawn));
    this.listen();
    this.unlabelled = perToken;
  }

  /** Show nothing, as the cells of this view could not be had. */
  blank() {
    this.drawn = null;
    for (const part of [this.legend, this.status, this.margins, this.labels]) part.replaceChildren();
    [this.plot.hidden, this.empty.hidden] = [true, false];
    this.empty.textContent = "This heatmap has not loaded.";
    this.leave();
  }

  /** Outline the open rollout, and the cells of its selected token. @param {number} row @param {number} token */
  mark(row, token) {
    const place = this.drawn?.picture.rows.indexOf(row) ?? -1;
    this.marked = row;
    this.marker.hidden = this.cursor.hidden = place < 0;
    if (!this.drawn || place < 0) return;
    const { picture, width, height } = this.drawn;
    const rowHeight = height / picture.rows.length;
    this.place(this.marker, place * rowHeight, Math.max(rowHeight, 1));

    const { starts, ends } = rangesOf(picture.axis, this.manifest.rollouts.length[row]);
    const columns = [...starts.keys()].filter((column) => starts[column] <= token && token < ends[column]);
    this.cursor.hidden = !columns.length;
    if (!columns.length) return;
    // The first or last column can reach past the axis.
    const [{ lo, hi }, layout] = [picture.axis, layoutOf(picture.axis)];
    const edge = (/** @type {number} */ column) =>
      width * clamp((layout.origin + column * layout.width - lo) / (hi - lo), 0, 1);
    const [left, right] = [edge(columns[0]), edge(columns[0] + columns.length)];
    this.place(this.cursor, place * rowHeight, Math.max(rowHeight, 1));
    Object.assign(this.cursor.style, { left: `${MARGIN.l + left}px`, width: `${right - left}px` });
  }

  /** @param {HTMLElement} box @param {number} top @param {number} height */
  place(box, top, height) {
    const sizes = { left: MARGIN.l, top: MARGIN.t + PROFILE_HEIGHT + top, width: this.drawn?.width, height };
    for (const [name, pixels] of Object.entries(sizes)) box.style.setProperty(name, `${pixels}px`);
  }

  /** Write each token in its cell, where there is room. */
  async label() {
    if (!this.drawn || !this.unlabelled) return;
    const { picture, palette, width, height } = this.drawn;
    const [cellWidth, cellHeight] = [width / picture.columns, height / picture.rows.length];
    if (cellWidth < LINE_HEIGHT || cellHeight < LINE_HEIGHT) return;
    const across = Math.floor(cellWidth / CHARACTER_WIDTH);
    const down = Math.floor(cellHeight / CHARACTER_WIDTH);
    const rollouts = await Promise.all(picture.rows.map((row) => this.source.tokens(row)));
    if (picture !== this.drawn?.picture) return;
    this.unlabelled = false;
    const cells = rollouts.flatMap((tokens, line) => {
      const { starts, ends } = rangesOf(picture.axis, tokens.length);
      return Array.from(starts, (position, column) => {
        const text = position < ends[column] ? visible(textAt(tokens, position) ?? "") : "";
        const cell = cellLabel([...text.replaceAll("\n", "↵").trim()], across, down);
        cell.style.color = palette.cellInk(picture.values[line][column]);
        return cell;
      });
    });
    this.place(this.labels, 0, height);
    this.labels.style.gridTemplate = `repeat(${picture.rows.length}, minmax(0, 1fr)) / repeat(${picture.columns}, minmax(0, 1fr))`;
    this.labels.replaceChildren(...cells);
  }

  listen() {
    if (this.listening) return;
    this.listening = true;
    const on = (/** @type {string} */ name, /** @type {(event: any) => void} */ handle) =>
      /** @type {any} */ (this.plot).on(name, handle);
    on("plotly_hover", (event) => this.hover(event).catch(() => this.leave()));
    on("plotly_unhover", () => this.leave());
    on("plotly_click", (event) => this.open(event));
    on("plotly_relayout", (event) => this.zoom(event));
  }

  /** The rollout and tokens under the pointer. Of pooled rollouts, the one that stands out. @param {any} event */
  cellAt(event) {
    const point = event.points.find((/** @type {any} */ { curveNumber }) => curveNumber === 0);
    if (!this.drawn || !point) return null;
    const { picture, grid, view } = this.drawn;
    const [line, column] = point.pointNumber;
    const size = (/** @type {number} */ row) => Math.abs(grid.extreme[row * picture.columns + column]) || 0;
    const row = picture.rows
      .slice(line * picture.pooled, (line + 1) * picture.pooled)
      .reduce((a, b) => (size(b) > size(a) ? b : a));
    const { starts, ends } = rangesOf(picture.axis, this.manifest.rollouts.length[row]);
    const cell = row * picture.columns + column;
    return {
      row,
      view,
      start: starts[column],
      end: ends[column],
      mean: grid.mean[cell],
      finite: grid.finite[cell],
      total: grid.total[cell],
    };
  }

  /** @param {any} event */
  async hover(event) {
    const [cell, turn] = [this.cellAt(event), ++this.hovers];
    if (!cell) return this.tooltip.hide();
    const { row, view, start, end } = cell;
    const { signal } = this.manifest;
    const [name, length] = [quantityOf(view, signal), this.manifest.rollouts.length[row]];
    const lines = [
      describeRollout(this.manifest, row),
      element("div", "tw-muted tw-clipped", visible(this.manifest.rollouts.question[row])),
    ];
    if (this.manifest.rollouts.misaligned[row] && !view.misaligned)
      return this.tooltip.show(event.event, lines);
    if (!cell.total && Number.isNaN(cell.mean)) {
      const kind = view.segment === "all" ? "that the model wrote" : `in the segment "${view.segment}"`;
      if (start < end) lines.push(element("div", "", `No token ${kind} here.`));
      return this.tooltip.show(event.event, lines);
    }
    if (end - start > 1) {
      const skipped =
        cell.total > cell.finite
          ? `, leaving out ${count(cell.total - cell.finite, "token")} with no score or with probability zero`
          : "";
      const mean = view.metric === "winner" ? NET_WINNER : `mean ${name}`;
      lines.push(
        element(
          "div",
          "",
          `positions ${number(start)} to ${number(end - 1)}: ${mean} `,
          element("b", "", figureOf(cell.mean, view.metric, signal)),
          skipped,
        ),
      );
    }
    this.tooltip.show(event.event, lines);
    await new Promise((resolve) => setTimeout(resolve, 40)); // a passing pointer fetches nothing
    if (turn !== this.hovers) return;
    const tokens = await this.source.tokens(row);
    if (turn !== this.hovers) return;
    const [at, value] = this.extremeIn(tokens, view, start, end);
    const [text, sized] = [textAt(tokens, at), sizedBy(view, signal)];
    const what = `${end - start > 1 ? "most extreme: " : ""}position ${number(at)} (${number(at - length)}) `;
    const token = text !== null && element("code", "", escaped(text) || "part of a character");
    lines.push(
      element(
        "div",
        "",
        what,
        token,
        ` ${quantityOf(sized, signal)} `,
        element("b", "", figureOf(value, sized.metric, signal)),
      ),
    );
    this.tooltip.show(event.event, lines);
  }

  leave() {
    this.hovers++;
    this.tooltip.hide();
  }

  /** A click goes straight to the cell's most extreme token. @param {any} event */
  async open(event) {
    const cell = this.cellAt(event);
    if (!cell) return;
    this.leave();
    const rollout = this.manifest.rollouts.rollout[cell.row];
    let late = false;
    // The reader says so if the tokens are late, or do not come.
    const timer = setTimeout(() => {
      [late, this.marked] = [true, cell.row];
      this.change({ rollout });
    }, 500);
    const tokens = cell.start < cell.end ? await this.source.tokens(cell.row).catch(() => null) : null;
    clearTimeout(timer);
    if (late && this.marked !== cell.row) return; // the user has gone on
    this.change({ rollout, token: tokens ? this.extremeIn(tokens, cell.view, cell.start, cell.end)[0] : -1 });
  }

  /** @param {Tokens} tokens @param {View} view @param {number} start @param {number} end */
  extremeIn(tokens, view, start, end) {
    const values = shownValues(tokens, measureOf(sizedBy(view, tokens.signal)), start, end);
    const only = this.manifest.segments.indexOf(view.segment);
    let [best, size] = [0, -2];
    values.forEach((value, i) => {
      const code = tokens.segment[start + i];
      const own = Number.isNaN(value) ? -1 : Math.abs(value); // unscored, if there is nothing else
      if ((only < 0 ? code !== TOOL : code === only) && own > size) [best, size] = [i, own];
    });
    return [start + best, values[best]];
  }

  /** Zooming bins again. @param {Record<string, any>} event */
  zoom(event) {
    if (!this.drawn) return;
    const range = (/** @type {string} */ axis) =>
      /** @type {number[] | undefined} */ (
        event[`${axis}.range`] ??
          (`${axis}.range[0]` in event ? [event[`${axis}.range[0]`], event[`${axis}.range[1]`]] : undefined)
      )
        ?.slice()
        .sort((a, b) => a - b);
    const [x, y] = [range("xaxis"), range("yaxis")];
    const { fromX } = coordinatesOf(this.drawn.picture.axis);
    /** @type {Partial<View>} */
    const changes = {};
    if (x) Object.assign(changes, { from: Math.floor(fromX(x[0])), to: Math.ceil(fromX(x[1])) });
    if (y)
      Object.assign(changes, { top: Math.max(Math.floor(y[0] + 0.5), 0), bottom: Math.ceil(y[1] + 0.5) });
    if (!x && !y) return;
    this.zooms++;
    this.change(changes);
  }
}

/** Winners are all of one size, so the most extreme is found by what made them. @param {View} view @param {Signal} signal */
function sizedBy(view, signal) {
  return view.metric === "winner" ? { ...view, metric: signal.word } : view;
}

/** Why the heatmap is blank, or nothing if it is not. @param {Picture} picture @param {View} view */
function whyEmpty({ rows, values, unscored }, view) {
  if (!rows.length) return "No rollout passes the filters.";
  if (unscored || values.some((line) => !line.every(Number.isNaN))) return "";
  return `No token ${view.segment === "all" ? "that the model wrote" : `in the segment "${view.segment}"`} is in view.`;
}

/** @param {Picture} picture @param {View} view @param {Manifest} manifest */
function statusOf(picture, view, manifest) {
  const mean = `mean ${manifest.signal.word}`;
  const key = { lowered: mean, raised: mean, peak: `largest ${sizeWord(manifest)}` }[view.sort];
  const all = rowsShown(view, manifest).length;
  const { width } = layoutOf(picture.axis);
  return [
    picture.rows.length < all && `${number(picture.rows.length)} of ${count(all, "rollout")}`,
    picture.pooled > 1 && `${picture.pooled} rollouts per row`,
    picture.axis.align !== "relative" && `${count(width, "token")} per cell`,
    view.window === "all" && view.bins === MAX_BINS && `${number(MAX_BINS)} bins at most`,
    key && `sorted by each whole rollout's ${key}${view.versus >= 0 ? " for the first pair" : ""}`,
    "click to read, drag to zoom",
  ]
    .filter(Boolean)
    .join(" · ");
}

/** A token that is too wide stands upright, or is cut. @param {string[]} letters @param {number} across @param {number} down the room, in letters */
function cellLabel(letters, across, down) {
  const upright = letters.length > across && down > across;
  const room = upright ? down : across;
  const text =
    letters.length <= room ? letters.join("") : room > 1 && `${letters.slice(0, room - 1).join("")}…`;
  return element("span", upright ? "tw-upright" : "", text);
}
