// The score against time, memory and other metrics, as charts/scores.py describes it.

function drawLimit(view, layout, [axis, value, text], colour = view.colours.bad) {
  const other = axis === "x" ? "y" : "x";
  const line = { color: colour, width: 1, dash: "dash" };
  const across = { [`${other}ref`]: "paper", [`${other}0`]: 0, [`${other}1`]: 1 };
  layout.shapes.push({ type: "line", [`${axis}0`]: value, [`${axis}1`]: value, ...across, line });
  const isLog = layout[`${axis}axis`].type === "log";
  layout.annotations.push({
    [axis]: isLog ? Math.log10(value) : value,
    [`${other}ref`]: "paper",
    [other]: 1,
    xanchor: axis === "x" ? "center" : "right",
    yanchor: "bottom",
    text: plainLabel(text),
    showarrow: false,
    font: { color: colour },
  });
}

// The kernel says which trials the line joins. It knows of no filter, and a report has no kernel to ask.
function lineRows(view, index, ranked) {
  if (!view.store.brushes.size) return ranked.filter((row) => row.lines.includes(index));
  const line = [];
  for (const row of ranked) if (!line.length || view.store.byScore(row, line.at(-1)) < 0) line.push(row);
  return line;
}

function scoreChart(view, index, { xaxis = {}, note, isTradeOff } = {}) {
  const { store, colours } = view;
  const { title, x, sign, limits } = store.head.charts[index];
  const position = (row) => row.x[index];
  const shown = store.shown.filter((row) => position(row) != null);
  const values = shown.map(position);
  const isWide = isTradeOff && store.head.others.length && Math.min(...values) > 0 && Math.max(...values) > 50 * Math.min(...values);
  const scale = isWide ? logAxis(values) : xaxis;
  const layout = baseLayout(view, { ...axisTitle(x.title), ticksuffix: x.unit && ` ${x.unit}`, ...scale }, scoreAxis(view, shown));
  for (const limit of limits) drawLimit(view, layout, limit);

  const baseline = store.rows.get(store.head.baseline)?.score;
  if (baseline != null && !isTradeOff) drawLimit(view, layout, ["y", baseline, "baseline"], colours.faint);

  const ranked = withStanding(shown, "ranked").sort((a, b) => sign * (position(a) - position(b)) || store.byScore(a, b));
  const breaking = withStanding(shown, "breaking");
  const isDiamond = (row) => isTradeOff && row.front;
  const front = ranked.filter(isDiamond);
  const steps = lineRows(view, index, ranked);
  const onward = isTradeOff ? [] : ranked.slice(-1); // The line runs on, level, as far as the last dot.
  const line = {
    name: "line",
    x: [...steps, ...onward].map(position),
    y: [...steps, ...onward.map(() => steps.at(-1))].map((row) => row.score),
    mode: "lines",
    line: { color: colours.best, shape: "hv", width: 2 },
    hoverinfo: "skip",
  };
  const across = `<br>${plainLabel(x.title).replaceAll("%", "&#37;")}: %{x:.4~g}`;
  const data = [
    line,
    { ...dots(view, breaking, position, { colour: colours.bad, symbol: "x", size: 7, across }), name: "breaking" },
    { ...dots(view, ranked.filter((row) => !isDiamond(row)), position, { across }), name: "others" },
    { ...dots(view, front, position, { colour: colours.best, symbol: "diamond", size: 9, across }), name: "front" },
  ];
  const key = [note, front.length && "◆ on the front", breaking.length && "✕ breaks a limit"];
  return { title, note: joined(...key, offTheScale(view, shown.map((row) => row.score))), data, layout };
}

const FIRST_TRADE_OFF = 2;
const bestChart = (view) => scoreChart(view, 0, { xaxis: { rangemode: "tozero" } });
const paretoChart = (view) => scoreChart(view, 1, { note: "the line is the Pareto front" });
const frontCharts = (view) =>
  [...view.store.head.charts.keys()].slice(FIRST_TRADE_OFF).map((index) => scoreChart(view, index, { isTradeOff: true }));
