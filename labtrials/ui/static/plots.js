// The plots of the chosen tab, kept up to date.

const PLOT_CONFIG = { displayModeBar: false, typesetMath: false, showTips: false, doubleClick: "reset" };
const SHORTEST_DRAG = 6;

function curveCharts(view) {
  const { head } = view.store;
  const metrics = view.compared == null ? [view.metric] : new Set([view.metric, ...head.metrics.slice(0, 3)]);
  const curves = view.metric != null ? [...metrics].map((name) => lossChart(view, name)) : head.single ? [] : [bestChart(view)];
  return [...curves, memoryChart(view)];
}

const TABS = {
  Curves: curveCharts,
  Front: frontCharts,
  "Best so far": (view) => [bestChart(view), paretoChart(view)],
  Parameters: parameterCharts,
  Parallel: (view) => [parallelChart(view)],
  Importance: importanceCharts,
  Gallery: () => [],
};

function newFigure() {
  const plot = h("div", { class: "lt-plot", role: "img" });
  plot.addEventListener("pointerdown", (start) => {
    if (!plot.dragged || start.button) return;
    const move = (now) =>
      Math.abs(now.clientY - start.clientY) > SHORTEST_DRAG && plot.dragged?.(plot.getBoundingClientRect(), start, now);
    const ended = new AbortController();
    addEventListener("pointermove", move, { signal: ended.signal });
    for (const kind of ["pointerup", "pointercancel"]) addEventListener(kind, () => ended.abort(), { signal: ended.signal });
  });
  return h("figure", {}, h("figcaption", {}, h("b"), h("span", { class: "lt-faint" })), plot);
}

function removeFigure(figure) {
  Plotly.purge(figure.lastChild);
  figure.remove();
}

function drawPlots(view, element) {
  const figures = TABS[view.tab](view);
  while (element.children.length > figures.length) removeFigure(element.lastChild);
  while (element.children.length < figures.length) element.append(newFigure());
  figures.forEach(({ small, tall }, at) => (element.children[at].className = small ? "lt-small" : tall ? "lt-tall" : ""));
  figures.forEach(({ title, note = "", data, layout, unhurried, dragged }, at) => {
    const [caption, plot] = element.children[at].children;
    setTitledText(caption.firstChild, title);
    setTitledText(caption.lastChild, note);
    Object.assign(plot, { ariaLabel: `Plot: ${title}`, dragged });
    const uirevision = `${view.tab}/${title}/${view.log}`;
    Object.assign(layout, { width: plot.clientWidth, height: plot.clientHeight, uirevision });
    // Memory changes with every message, and the browser shares its cores with the trials.
    const pause = unhurried && view.store.head.state === "running" ? Math.max(500, 10 * view.drawCost) : 0;
    const state = [view.selected, view.compared, uirevision, layout.width, view.colours.ink].join();
    if (state === plot.drawnIn && performance.now() - plot.drawnAt < pause) return;
    const drawn = JSON.stringify([data, layout]);
    if (drawn === plot.drawnFrom) return;
    const first = !plot.drawnFrom;
    Object.assign(plot, { drawnIn: state, drawnAt: performance.now(), drawnFrom: drawn });
    Plotly.react(plot, data, layout, PLOT_CONFIG);
    if (first)
      plot.on("plotly_click", ({ points, event }) => points[0]?.customdata != null && view.select(points[0].customdata, event));
  });
}
