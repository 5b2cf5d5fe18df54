// The figures that compare trials.

const scoreName = (view) => view.store.head.metric ?? "score";
const withStanding = (rows, ...standings) => rows.filter((row) => standings.includes(row.standing));
const scoreAxis = (view, rows) => (view.log ? logAxis(rows.map((row) => row.score)) : { type: "linear" });

function dots(view, rows, position, { colour = view.colours.dots, symbol = "circle", size = 6, across = "" } = {}) {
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
      line: { width: symbol.endsWith("open") ? 1 : 0 },
    },
    error_y: {
      visible: rows.some((row) => row.error),
      array: ordered.map(([row]) => row.error ?? 0),
      color: view.colours.others,
      thickness: 1,
      width: 0,
    },
    cliponaxis: false,
    hovertemplate: `trial %{customdata}: %{y:.${view.store.head.digits}~g}${across}<extra></extra>`,
  };
}

// The values to lay along an axis. The kernel sends the order of categories, and numbers go by size.
function scaleOf({ categories, log }, cells) {
  const used = new Set(cells.filter((value) => value != null));
  const values = categories?.filter((value) => used.has(value)) ?? [...used].sort((a, b) => a - b);
  return { values, listed: Boolean(categories), log: log && values[0] > 0 };
}

// They have no score, so they get a strip of their own above the others.
function failureTraces(view, rows, position) {
  const { failures } = view.store.head;
  return [...new Set(rows.map((row) => row.failure))].map((key) => {
    const group = rows.filter((row) => row.failure === key);
    const at = failures.findIndex((failure) => failure.key === key);
    const cause = failures[at]?.cause ?? key;
    return {
      name: plainLabel(cause),
      x: group.map(position),
      y: group.map(() => -Math.min(Math.max(at, 0), 2)),
      yaxis: "y2",
      customdata: group.map((row) => row.trial),
      hovertext: plainLabel(shortened(cause, 60)),
      hovertemplate: "trial %{customdata}: %{hovertext}<extra></extra>",
      mode: "markers",
      marker: { color: view.colours.bad, symbol: failures[at]?.mark[1], size: 7 },
      cliponaxis: false,
    };
  });
}

function parameterChart(view, column, trials) {
  const rows = trials.filter((row) => row.params[column.at] != null);
  const { values, listed, log } = scaleOf(column, rows.map((row) => row.params[column.at]));
  const every = Math.ceil(values.length / 12);
  const tickvals = [...values.keys()].filter((at) => at % every === 0);
  const ticktext = tickvals.map((at) => plainLabel(shortened(String(formatNumber(values[at])), 16)));
  const isWhole = values.every(Number.isInteger) && values.at(-1) - values[0] < 5;
  const xaxis = listed
    ? { type: "linear", tickvals, ticktext, range: [-0.5, values.length - 0.5] }
    : log
      ? logAxis(values, 4)
      : { type: "linear", tickformat: ".6~g", nticks: 5, dtick: isWhole ? 1 : undefined };
  const places = new Map(values.map((value, at) => [value, listed ? at : value]));
  const position = (row) => places.get(row.params[column.at]);
  const [ranked, breaking, failed] = ["ranked", "breaking", "failed"].map((standing) => withStanding(rows, standing));
  const layout = baseLayout(view, xaxis, scoreAxis(view, withStanding(trials, "ranked", "breaking")));
  layout.margin = { l: 40, r: 14, t: 8, b: 24 };
  if (withStanding(trials, "failed").length) {
    const lanes = Math.min(view.store.head.failures.length, 3);
    layout.yaxis.domain = [0, 0.92 - 0.06 * lanes];
    const strip = { domain: [1 - 0.06 * lanes, 1], range: [0.5 - lanes, 0.5], fixedrange: true };
    layout.yaxis2 = { ...strip, tickvals: [(1 - lanes) / 2], ticktext: ["failed"], showgrid: false, zeroline: false };
  }
  const note = joined(
    `against ${scoreName(view)}`,
    rows.length < trials.length && `unused in ${trials.length - rows.length}`,
    breaking.length && "○ breaks a limit",
    offTheScale(view, [...ranked, ...breaking].map((row) => row.score)),
  );
  const data = [dots(view, ranked, position), ...failureTraces(view, failed, position)];
  if (breaking.length) data.push({ ...dots(view, breaking, position, { colour: view.colours.bad, symbol: "circle-open" }), name: "breaking" });
  return { title: column.name, note, small: true, data, layout };
}

function parameterCharts(view) {
  const trials = view.store.shown.filter((row) => row.standing);
  return view.store.varying.slice(0, 24).map((column) => parameterChart(view, column, trials));
}

function importanceCharts(view) {
  const { shares = { score: [] }, text = "computed when the kernel is free" } = view.store.importance ?? {};
  return Object.entries(shares).map(([metric, pairs]) => importanceChart(view, metric, pairs, text));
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
    hovertext: shares.map(([name]) => plainLabel(name)),
    hoverinfo: "text",
  };
  const yaxis = {
    autorange: "reversed",
    tickvals: bars.y,
    ticktext: shares.map(([name]) => plainLabel(shortened(name, 40))),
    showgrid: false,
    ticklabelstandoff: 6,
  };
  const note = shares.length ? `each parameter's share in how ${metric} varies` : text;
  return { title: "importance", note, data: [bars], layout: baseLayout(view, { visible: false }, yaxis) };
}
