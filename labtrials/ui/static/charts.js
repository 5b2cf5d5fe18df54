// The curves of loss and memory, as plotly figures. `view` has the store, the colours and what is selected.

const BACKGROUND_POINTS = 12000;
// plotly makes an element for each line, and a thousand take it longer than the next news.
const LINES_WHILE_RUNNING = 200;
const DIVERGED = 50;
// By role, since the best trial and the running ones often end at the same spot.
const LABEL_PLACES = { 0: "top left", 1: "bottom right", 2: "top right", 3: "top left", 4: "bottom left" };

function baseLayout(view, xaxis = {}, yaxis = {}) {
  const { faint, grid } = view.colours;
  const axis = { gridcolor: grid, linecolor: grid, zeroline: false, automargin: true, exponentformat: "e" };
  return {
    font: { family: view.font, size: 11, color: faint },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    margin: { l: 44, r: 64, t: 16, b: 34 },
    showlegend: false,
    hovermode: "closest",
    xaxis: { ...axis, showgrid: false, showline: true, ...xaxis },
    yaxis: { ...axis, ...yaxis },
    annotations: [],
    shapes: [],
  };
}

const axisTitle = (text) => ({ title: { text: plainLabel(text), standoff: 4, font: { size: 11 } } });

// plotly's own labels between the powers of ten are a bare 2 and 5.
function logAxis(values, most = 6) {
  const positive = values.filter((value) => value > 0);
  const [low, high] = [Math.min, Math.max].map((pick) => positive.reduce((a, b) => pick(a, b), positive[0] ?? 1));
  const decades = Math.log10(high / low);
  const dtick = decades > most / 3 ? Math.ceil(decades / most) : decades > 0.8 ? "D2" : undefined;
  return { type: "log", dtick, nticks: most, tickformat: ".6~g" };
}

const offTheScale = (view, values) =>
  view.log && values.some((value) => value != null && value <= 0) && "a log scale cannot show 0 or less";
const joined = (...facts) => facts.filter(Boolean).join(" · ");

// How a trial stands out, if it does. Each role has a label and a shape besides its colour.
function roleOf(view, trial) {
  const { head, rows } = view.store;
  const { selected, best, running } = view.colours;
  if (trial === view.selected && !(head.single && rows.size === 1))
    return { colour: selected, width: 3, label: `#${trial}`, symbol: "square", order: 3 };
  if (trial === view.compared)
    return { colour: view.colours.compared, width: 3, label: `#${trial}`, symbol: "hexagon", order: 4 };
  if (head.single)
    return trial === [...rows.keys()].at(-1)
      ? { colour: running, width: 2, label: "this run", symbol: "circle", order: 2 }
      : null;
  if (trial === head.best?.trial)
    return { colour: best, width: 2.5, label: `best #${trial}`, symbol: "star", order: 1 };
  if (rows.get(trial)?.status === "running")
    return { colour: running, width: 1.8, label: `#${trial}`, symbol: "triangle-right", order: 2 };
  if (trial === head.baseline)
    return { colour: view.colours.ink, width: 1.5, label: "baseline", symbol: "circle", order: 0 };
  return null;
}

// Whether an earlier label lies where this one would. Its marker is drawn all the same.
function isCovered(end, earlier, curves) {
  const rivals = earlier.filter(({ role }) => LABEL_PLACES[role.order] === LABEL_PLACES[end.role.order]);
  const isNear = (other, axis) => {
    const ends = curves.flatMap(([, curve]) => [curve[axis][0], curve[axis].at(-1)]);
    return Math.abs(other[axis].at(-1) - end[axis].at(-1)) <= 0.08 * (Math.max(...ends) - Math.min(...ends));
  };
  return rivals.some((other) => isNear(other, "x") && isNear(other, "y"));
}

// The range of the curves that have not diverged, if any have. Those would flatten the rest.
function calmRange(curves) {
  const extreme = (pick, { y }) => y.reduce((a, b) => (b == null ? a : a == null ? b : pick(a, b)), null);
  const spans = curves.map(([, curve]) => [extreme(Math.min, curve), extreme(Math.max, curve)]).filter(([low]) => low != null);
  const size = (span) => Math.max(...span.map(Math.abs));
  const usual = spans.map(size).sort((a, b) => a - b)[(spans.length - 1) >> 1];
  const calm = spans.filter((span) => size(span) <= DIVERGED * usual);
  const [low, high] = [Math.min(...calm.map(([low]) => low)), Math.max(...calm.map(([, high]) => high))];
  if (calm.length === spans.length || !(high > low)) return null;
  return { range: [low - 0.05 * (high - low), high + 0.05 * (high - low)], left: spans.length - calm.length };
}

// All the ordinary trials are one trace, since plotly's time goes by the trace.
function lineTraces(view, curves, { dash, suffix = "" } = {}) {
  const rest = { x: [], y: [], customdata: [] };
  const marked = [];
  const share = Math.max(8, Math.floor(BACKGROUND_POINTS / Math.max(1, curves.length)));
  for (const [trial, curve] of curves) {
    const role = roleOf(view, trial);
    const { x, y } = thinned(curve, role ? 1000 : share);
    if (role) marked.push({ trial, role, x, y });
    else {
      rest.x.push(...x, null);
      rest.y.push(...y, null);
      rest.customdata.push(...Array(x.length + 1).fill(trial));
    }
  }
  const hovertemplate = "trial %{customdata}: %{y:.4~g}<extra></extra>";
  const lonely = curves.every(([, curve]) => curve.x.length === 1);
  const line = { color: view.colours.others, width: 1, dash };
  const traces = [{ ...rest, name: "others", mode: lonely ? "markers" : "lines", line, hovertemplate }];
  for (const { trial, role, x, y } of marked.sort((a, b) => a.role.order - b.role.order)) {
    traces.push({
      x,
      y,
      name: `trial ${trial}`,
      customdata: x.map(() => trial),
      mode: "lines",
      line: { color: role.colour, width: role.width, dash },
      hovertemplate,
    });
  }
  const ends = marked.slice(-8);
  traces.push({
    name: "labels",
    x: ends.map(({ x }) => x.at(-1)),
    y: ends.map(({ y }) => y.at(-1)),
    text: ends.map((end, at) => (isCovered(end, ends.slice(0, at), curves) ? "" : ` ${end.role.label}${suffix}`)),
    customdata: ends.map(({ trial }) => trial),
    mode: "markers+text",
    textposition: ends.map(({ role }) => LABEL_PLACES[role.order]),
    textfont: { color: ends.map(({ role }) => role.colour) },
    marker: {
      color: ends.map(({ role }) => role.colour),
      symbol: ends.map(({ role }) => role.symbol),
      size: 8,
      line: { width: 0 },
    },
    cliponaxis: false,
    hovertemplate,
  });
  return traces;
}

function spanOf(curves) {
  const ends = curves.flatMap(([, { x }]) => [x[0], x.at(-1)]);
  const [low, high] = [Math.min(...ends), Math.max(...ends)];
  return high > low ? { range: [low, high] } : {};
}

function lossChart(view, metric = view.metric) {
  const all = view.store.curvesOf(`metric:${metric}`).filter(([trial]) => view.isDrawn(trial));
  const oldest = view.store.head.state === "running" ? all.length - LINES_WHILE_RUNNING : 0;
  const curves = all.filter(([trial], at) => at >= oldest || roleOf(view, trial));
  const values = view.log ? curves.flatMap(([, curve]) => curve.y) : [];
  const calm = view.log || view.compared != null ? null : calmRange(curves);
  const note = joined(
    view.store.head.unsent.includes(metric) && "its curves come when a kernel is free",
    calm && `${calm.left} off the scale; the log scale shows all`,
    curves.length < all.length && `the newest ${LINES_WHILE_RUNNING} trials and the best, while it runs`,
    offTheScale(view, values),
  );
  const layout = baseLayout(view, { ...axisTitle("step"), ...spanOf(curves) }, view.log ? logAxis(values) : { type: "linear", range: calm?.range });
  const data = lineTraces(view, curves);
  const labels = data.at(-1);
  if (calm) labels.y = labels.y.map((y) => y && Math.min(Math.max(y, calm.range[0]), calm.range[1]));
  return { title: metric ?? "", note, data, layout };
}

function memoryChart(view) {
  const { head, rows, kernel } = view.store;
  const fromZero = head.single || view.compared != null;
  const placed = (key) =>
    view.store.curvesOf(key).filter(([trial]) => view.isDrawn(trial)).map(([trial, { x, y }]) => {
      const start = fromZero ? 0 : (rows.get(trial)?.start ?? 0);
      return [trial, { x: [start, ...x.map((seconds) => start + seconds)], y: [0, ...y.map((bytes) => bytes / 1e6)] }];
    });
  const [host, device] = [placed("memory"), placed("gpu")];
  const data = lineTraces(view, host);
  if (device.length) data.push(...lineTraces(view, device, { dash: "dot", suffix: " GPU" }));
  const span = spanOf(host);
  const layout = baseLayout(
    view,
    { ...axisTitle("seconds"), ...span },
    { rangemode: "tozero", ticksuffix: " MB", exponentformat: "none" },
  );
  const label = (text, place) =>
    layout.annotations.push({ text, xref: "paper", xanchor: "left", showarrow: false, font: { color: view.colours.ink }, ...place });
  if (kernel.length && !fromZero) {
    // What it has grown by, as for the trials: its whole size would flatten their curves.
    const grown = kernel.map(([, bytes]) => (bytes - kernel[0][1]) / 1e6);
    // A sample from a break, or from a confirmation, has no time of its own. The line must not run backwards for it.
    const end = span.range?.[1];
    let latest = 0;
    const x = [...kernel.map(([seconds]) => (latest = Math.max(latest, Math.min(seconds, end ?? seconds)))), end];
    const line = { color: view.colours.ink, width: 1.5 };
    data.push({
      name: "kernel",
      x,
      y: [...grown, grown.at(-1)],
      mode: "lines",
      line,
      hovertemplate: "kernel: %{y:+.0f} MB<extra></extra>",
    });
    label("kernel", { x: 1, y: grown.at(-1) });
  }
  const highest = Math.max(0, ...[...rows.values()].map((row) => row.peak));
  // A few pages of memory are noise, and would fill the plot.
  if (highest < 1e6 && !device.length) layout.yaxis.autorangeoptions = { include: [0, 1] };
  if (head.cap && head.cap < 4 * highest) {
    const y = head.cap / 1e6;
    data.push({
      name: "cap",
      x: span.range ?? [0, 1],
      y: [y, y],
      mode: "lines",
      line: { color: view.colours.bad, width: 1, dash: "dash" },
      hoverinfo: "skip",
    });
    label("cap", { x: 0, y, yanchor: "bottom" });
  }
  const facts = [
    head.cap && `cap ${formatSize(head.cap)}`,
    head.free && `${head.free} free`,
    kernel.length && `kernel ${formatSize(kernel.at(-1)[1])}`,
  ];
  return { title: "memory added", unhurried: true, note: joined(...facts), data, layout };
}
