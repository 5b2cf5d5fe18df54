// The score against the other objectives and the limited metrics.

// How a metric's values are written, and laid along an axis.
function unitOf({ name, measured }) {
  if (!measured) return { write: formatNumber, divisor: 1, suffix: "" };
  if (name === "duration") return { write: (seconds) => `${formatNumber(seconds, 3)} s`, divisor: 1, suffix: " s" };
  return { write: formatSize, divisor: 1e6, suffix: " MB" };
}

function drawLimit(view, layout, axis, value, text) {
  const other = axis === "x" ? "y" : "x";
  const line = { color: view.colours.bad, width: 1, dash: "dash" };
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
    font: { color: view.colours.bad },
  });
}

function tradeOffChart(view, goal, at) {
  const { head, rows } = view.store;
  const { divisor, suffix } = unitOf(goal);
  const position = (row) => (goal.name == null ? row.trial : row.others[at] / divisor);
  const shown = view.store.shown.filter((row) => row.scored && (goal.name == null || row.others[at] != null));
  const values = shown.map(position);
  const wide = goal.name != null && Math.min(...values) > 0 && Math.max(...values) > 50 * Math.min(...values);
  const xaxis = { ...axisTitle(goal.name ?? "trial"), ...(wide ? logAxis(values) : {}), ticksuffix: suffix };
  const layout = baseLayout(view, xaxis, scoreAxis(view, shown));
  for (const [metric, bound, text] of head.limits) {
    if (metric === goal.name) drawLimit(view, layout, "x", bound / divisor, text);
    if (metric === head.metric) drawLimit(view, layout, "y", bound, text);
  }
  const front = head.front.map((trial) => rows.get(trial)).filter((row) => shown.includes(row));
  const ordinary = shown.filter((row) => row.ranked && !front.includes(row));
  const breaking = shown.filter((row) => !row.ranked);
  const data = [
    { ...dots(view, breaking, position, { colour: view.colours.bad, symbol: "x", size: 7 }), name: "breaking" },
    { ...dots(view, ordinary, position), name: "others" },
    { ...dots(view, front, position, { colour: view.colours.best, symbol: "diamond", size: 9 }), name: "front" },
  ];
  const objectives = head.others.filter((each) => each.maximize != null);
  if (objectives.length === 1 && objectives[0] === goal) {
    const steps = [...front].sort((a, b) => (position(a) - position(b)) * (goal.maximize ? -1 : 1));
    const line = { color: view.colours.best, shape: "hv", width: 1.5 };
    data.unshift({ x: steps.map(position), y: steps.map((row) => row.score), mode: "lines", line, hoverinfo: "skip" });
  }
  const key = [front.length && "◆ on the front", breaking.length && "✕ breaks a limit"];
  return { title: `${scoreName(view)} against ${goal.name ?? "trial"}`, note: joined(...key, offTheScale(view, shown.map((row) => row.score))), data, layout };
}

function frontCharts(view) {
  const { others } = view.store.head;
  return (others.length ? others : [{}]).map((goal, at) => tradeOffChart(view, goal, at));
}
