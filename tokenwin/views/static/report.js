// The part of a report above the explorer: draws its charts, and leads from an example to its token.

export function start() {
  addEventListener("DOMContentLoaded", () => {
    for (const box of /** @type {NodeListOf<HTMLElement>} */ (document.querySelectorAll(".chart"))) {
      const { data, layout } = JSON.parse(box.dataset.figure ?? "");
      Plotly.newPlot(box, data, layout, { responsive: true, displaylogo: false, typesetMath: false });
    }
  });
  // The link's address is the explorer's view, which the explorer takes up by itself.
  for (const link of document.querySelectorAll(".report a"))
    link.addEventListener("click", () => document.getElementById("tokenwin")?.scrollIntoView());
}
