// The part of a report above the explorer: draws its charts, and leads from an example to its token.

export function start() {
  addEventListener("DOMContentLoaded", drawCharts);
  // A folded chart has no width to be drawn at. This event does not bubble, so it is caught on its way down.
  addEventListener("toggle", drawCharts, true);
  // The link's address is the explorer's view, which the explorer takes up by itself.
  const links = /** @type {HTMLElement[]} */ ([...document.querySelectorAll(".report a")]);
  for (const [example, link] of links.entries())
    link.addEventListener("click", (event) => {
      if (event.ctrlKey || event.metaKey || event.shiftKey) return; // it opens elsewhere
      // Only once the link is followed, so that Back returns to this place.
      setTimeout(() => {
        const explorer = document.getElementById("tokenwin");
        explorer?.scrollIntoView();
        explorer?.focus({ preventScroll: true });
      });
      history.replaceState({ example }, "");
    });
  addEventListener("popstate", ({ state }) => {
    if (!state) return;
    links[state.example].focus({ preventScroll: true });
    history.replaceState(null, "");
  });
}

function drawCharts() {
  const waiting = document.querySelectorAll(".chart:not(.js-plotly-plot, details:not([open]) *)");
  for (const box of /** @type {NodeListOf<HTMLElement>} */ (waiting)) {
    const { data, layout } = JSON.parse(box.dataset.figure ?? "");
    Plotly.newPlot(box, data, layout, { responsive: true, displaylogo: false, typesetMath: false });
  }
}
