// The figures that compare trials.

const scoreName = (view) => view.store.head.metric ?? "score";
const scoreAxis = (view, rows = view.store.ranked) =>
  view.log ? logAxis(rows.map((row) => row.score)) : { type: "linear" };

function dots(view, rows, position, { colour = view.colours.dots, symbol = "circle", size = 6 } = {}) {
  const ordered = rows
    .map((row) => [row, roleOf(view, row.trial)])
    .sort((a, b) => (a[1]?.order ?? 0) - (b[1]?.order ?? 0));
  return {
    x: ordered.map(([row]) => position(row)),
    y: ordered.map(([row]) => row.score),
    customdata: ordered.map(([row]) => row.trial),
    mode: "markers",
    marker: {
      color: ordered.map(([, role]) => role?.colour ?? colour),
      symbol: ordered.map(([, role]) => role?.symbol ?? symbol),
      size: ordered.map(([, role]) => (role ? 12 : size)),
      opacity: 1,
      line: { width: 0 },
    },
    cliponaxis: false,
    hovertemplate: "trial %{customdata}: %{y:.4~g}<extra></extra>",
  };
}

// The trials as dots, with a line through those that beat all to their left.
function frontChart(view, position, xaxis) {
  const sign = view.store.head.maximize ? -1 : 1;
  const rows = view.store.ranked.sort((a, b) => position(a) - position(b) || sign * (a.score - b.score));
  const front = [];
  for (const row of rows) if (!front.length || sign * row.score < sign * front.at(-1).score) front.push(row);
  const x = [...front, ...rows.slice(-1)].map(position);
  const y = [...front, ...front.slice(-1)].map((row) => row.score);
  const line = {
    name: "front",
    x,
    y,
    mode: "lines",
    line: { color: view.colours.best, shape: "hv", width: 2 },
    hoverinfo: "skip",
  };
  return { data: [line, dots(view, rows, position)], layout: baseLayout(view, xaxis, scoreAxis(view)) };
}

function bestChart(view) {
  const clock = view.store.clock();
  const chart = frontChart(view, (row) => clock(row.started) + row.time, {
    ...axisTitle("seconds"),
    rangemode: "tozero",
  });
  return { title: `best ${scoreName(view)} so far`, ...chart };
}

function paretoChart(view) {
  const chart = frontChart(view, (row) => row.peak / 1e6, { ...axisTitle("peak memory"), ticksuffix: " MB" });
  return { title: `${scoreName(view)} against memory`, note: "the line is the Pareto front", ...chart };
}

// How to lay a parameter's values along an axis: by size, or as a list of categories.
function scaleOf(column, rows) {
  const values = [...new Set(rows.map((row) => row.params[column.at]))].filter((value) => value != null);
  const numeric = values.every((value) => typeof value === "number");
  values.sort(numeric ? (a, b) => a - b : undefined);
  return { values, listed: column.choice || !numeric, log: column.log && values[0] > 0 };
}

function parameterCharts(view) {
  const ranked = view.store.ranked;
  return view.store.varying.slice(0, 24).map((column) => {
    const rows = ranked.filter((row) => row.params[column.at] != null);
    const { values, listed, log } = scaleOf(column, rows);
    const ticktext = values.map((value) => plainLabel(String(formatNumber(value)).slice(0, 18)));
    const xaxis = listed
      ? { tickvals: [...values.keys()], ticktext, range: [-0.5, values.length - 0.5] }
      : {
          type: log ? "log" : "linear",
          tickformat: "~g",
          dtick: log && values.at(-1) > 30 * values[0] ? 1 : undefined,
        };
    const position = (row) => (listed ? values.indexOf(row.params[column.at]) : row.params[column.at]);
    const layout = { ...baseLayout(view, xaxis, scoreAxis(view)), margin: { l: 40, r: 14, t: 8, b: 24 } };
    return {
      title: column.name,
      note: `against ${scoreName(view)}`,
      small: true,
      data: [dots(view, rows, position)],
      layout,
    };
  });
}

// Drawn with plain lines: plotly's own parallel coordinates need WebGL, and cannot single out a trial.
function parallelChart(view) {
  const sign = view.store.head.maximize ? -1 : 1;
  const columns = [...view.store.varying, { name: scoreName(view), at: -1, log: view.log }];
  const rows = view.store.ranked
    .map((row) => ({ ...row, params: { ...row.params, [-1]: row.score } }))
    .sort((a, b) => sign * (a.score - b.score));
  const xaxis = {
    tickvals: [...columns.keys()],
    ticktext: columns.map((column) => plainLabel(column.name)),
    showgrid: true,
    gridcolor: view.colours.others,
    showline: false,
    range: [-0.4, columns.length - 1],
    fixedrange: true,
  };
  const layout = baseLayout(view, xaxis, { visible: false, range: [-0.14, 1.06], fixedrange: true });
  const heights = columns.map((column, x) => {
    const { values, listed, log } = scaleOf(column, rows);
    const measure = listed ? (value) => values.indexOf(value) : log ? Math.log : Number;
    const [low, high] = [measure(values[0]), measure(values.at(-1))];
    const height = (value) => (value == null ? -0.1 : high > low ? (measure(value) - low) / (high - low) : 0.5);
    const ticks = listed ? values.slice(0, 12) : [values[0], values.at(-1)].filter((value) => value != null);
    if (rows.some((row) => row.params[column.at] == null)) ticks.push(null);
    for (const value of ticks) {
      const text = plainLabel(String(formatNumber(value, 3) || "unused").slice(0, 18));
      layout.annotations.push({
        x,
        y: height(value),
        text,
        xanchor: "right",
        showarrow: false,
        bgcolor: view.colours.paper,
        font: { color: view.colours.ink },
      });
    }
    return (row) => height(row.params[column.at]);
  });
  const curves = rows.map((row) => [row.trial, { x: [...columns.keys()], y: heights.map((height) => height(row)) }]);
  const hovertemplate = "trial %{customdata}<extra></extra>";
  const [leaders] = lineTraces(view, curves.slice(0, Math.ceil(rows.length / 5)));
  const [others, ...marked] = lineTraces(view, curves);
  const data = [others, { ...leaders, line: { color: view.colours.running, width: 1.6 } }, ...marked].map((trace) => ({
    ...trace,
    hovertemplate,
  }));
  return { title: "parallel coordinates", note: "the best fifth are drawn heavier", data, layout };
}

function importanceCharts(view) {
  const { shares = { score: [] }, text = "computed when the kernel is free" } = view.store.importance ?? {};
  return Object.entries(shares).map(([metric, each]) => importanceChart(view, metric, each, text));
}

function importanceChart(view, metric, shares, text) {
  const bars = {
    type: "bar",
    orientation: "h",
    x: shares.map(([, share]) => share),
    y: [...shares.keys()],
    text: shares.map(([, share]) => `${Math.round(100 * share)}%`),
    textposition: "outside",
    cliponaxis: false,
    marker: { color: view.colours.running },
    hoverinfo: "skip",
  };
  const yaxis = {
    autorange: "reversed",
    tickvals: bars.y,
    ticktext: shares.map(([name]) => plainLabel(name)),
    showgrid: false,
    ticklabelstandoff: 6,
  };
  const note = shares.length ? `each parameter's share in how ${metric} varies` : text;
  return { title: "importance", note, data: [bars], layout: baseLayout(view, { visible: false }, yaxis) };
}
