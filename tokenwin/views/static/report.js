// The part of a report above the explorer: draws its charts, and leads from an example to its token.

export function start() {
  addEventListener("DOMContentLoaded", drawCharts);
  // A folded chart has no width to be drawn at. This event does not bubble, so it is caught on its way down.
  addEventListener("toggle", drawCharts, true);
  // The link's address is the explorer's view, which the explorer takes up by itself.
  for (const link of document.querySelectorAll(".report a"))
    link.addEventListener("click", () => document.getElementById("tokenwin")?.scrollIntoView());
}

function drawCharts() {
  const waiting = document.querySelectorAll(".chart:not(.js-plotly-plot, details:not([open]) *)");
  for (const box of /** @type {NodeListOf<HTMLElement>} */ (waiting)) {
    const { data, layout } = JSON.parse(box.dataset.figure ?? "");
    Plotly.newPlot(box, data, layout, { responsive: true, displaylogo: false, typesetMath: false });
  }
}
