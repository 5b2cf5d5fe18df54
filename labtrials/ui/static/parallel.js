// Parallel coordinates, with plain lines: plotly's own need WebGL, and cannot single out a trial.

const PARALLEL_MARGIN = { l: 56, r: 64, t: 12, b: 28, autoexpand: false };
const HEIGHTS = [-0.2, 1.06];
const UNUSED = -0.14;

function roundTicks(low, high, log) {
  if (log && high / low > 8) {
    const [first, last] = [Math.floor(Math.log10(low)), Math.ceil(Math.log10(high))];
    const powers = Array.from({ length: last - first + 1 }, (_, at) => first + at);
    return powers.flatMap((power) => (high / low > 300 ? [1] : [1, 3]).map((digit) => Number(`${digit}e${power}`)));
  }
  const power = 10 ** Math.floor(Math.log10((high - low) / 3));
  const step = power * [1, 2, 5, 10].find((each) => (high - low) / (each * power) <= 5);
  return Array.from({ length: 6 }, (_, at) => Number(((Math.ceil(low / step) + at) * step).toPrecision(12)));
}

// One axis: the height of a value, its ticks, and the brush that a drag between two heights makes.
function parallelAxis(column, rows) {
  const cell = (row) => (column.at < 0 ? row.score : row.params[column.at]) ?? null;
  const { values, listed, log } = scaleOf(column, rows.map(cell));
  const places = new Map(values.map((value, at) => [value, at]));
  const measure = listed ? (value) => places.get(value) : log ? Math.log : Number;
  const [low, high] = [measure(values[0]), measure(values.at(-1))];
  const height = (value) => (value == null ? UNUSED : high > low ? (measure(value) - low) / (high - low) : 0.5);
  const unused = rows.some((row) => cell(row) == null) ? [null] : [];
  const between = listed ? values : high > low ? roundTicks(values[0], values.at(-1), log) : [];
  const ticks = values.slice(0, 1);
  for (const value of between.filter((each) => !values.every(Number.isInteger) || Number.isInteger(each)))
    if (height(value) - height(ticks.at(-1)) > 0.08 && height(value) < 0.92) ticks.push(value);
  if (values.length > 1) ticks.push(values.at(-1));
  const write = (value) => (value == null ? (column.at < 0 ? "(failed)" : "(unused)") : String(formatNumber(value, 3)));

  function brush(from, to) {
    const picked = [...unused, ...values].filter((value) => from <= height(value) && height(value) <= to);
    const known = picked.filter((value) => value != null);
    if (!picked.length) return null;
    // A drag past an end leaves that end open, since later trials may lie beyond it.
    const [isOpenBelow, isOpenAbove] = [!listed && from < 0, !listed && to > 1];
    const isRange = !listed && (known.length > 1 || (known.length && (isOpenBelow || isOpenAbove)));
    const [first, last] = [isOpenBelow ? -Infinity : known[0], isOpenAbove ? Infinity : known.at(-1)];
    const [least, most] = [known[0], known.at(-1)].map((value) => formatNumber(value));
    const range = isOpenBelow && isOpenAbove ? "any" : isOpenBelow ? `${most} or less` : isOpenAbove ? `${least} or more` : `${least} to ${most}`;
    const words = isRange ? [range] : known.map(write);
    const set = new Set(picked);
    return {
      ends: [picked[0], picked.at(-1)],
      text: `${column.name}: ${[...words, ...(set.has(null) ? [write(null)] : [])].join(", ")}`,
      holds: (row) => set.has(cell(row)) || (isRange && cell(row) != null && first <= cell(row) && cell(row) <= last),
    };
  }
  return { cell, height, ticks: [...ticks, ...unused], write, brush };
}

function parallelChart(view) {
  const { store, colours } = view;
  const columns = [...store.varying, { name: scoreName(view), at: -1, log: view.log }];
  const rows = withStanding([...store.rows.values()], "ranked", "breaking").sort(store.byScore);
  const [keeping, breaking] = [withStanding(rows, "ranked"), withStanding(rows, "breaking")];
  const failed = withStanding([...store.rows.values()], "failed");
  const axes = columns.map((column) => parallelAxis(column, [...rows, ...failed]));
  const across = [-0.1, columns.length - 0.99]; // A grid line at the very edge is not drawn.
  const letters = Math.max(6, Math.floor((view.root.offsetWidth - 120) / (across[1] - across[0]) / 7));
  const xaxis = {
    tickvals: [...columns.keys()],
    ticktext: columns.map((column) => plainLabel(shortened(column.name, letters))),
    showgrid: true,
    gridcolor: colours.dots,
    showline: false,
    range: across,
    fixedrange: true,
  };
  const layout = baseLayout(view, xaxis, { visible: false, range: HEIGHTS, fixedrange: true });
  Object.assign(layout, { margin: PARALLEL_MARGIN, dragmode: false });
  axes.forEach(({ ticks, height, write }, x) => {
    for (const value of ticks) {
      const room = typeof value === "string" ? Math.min(letters, x ? 24 : 9) : Infinity;
      const text = `${plainLabel(shortened(write(value), room))} –`;
      const style = { xanchor: "right", showarrow: false, bgcolor: colours.paper, borderpad: 0, opacity: 0.9 };
      layout.annotations.push({ x, y: height(value), text, font: { color: colours.ink }, ...style });
    }
    const brush = store.brushes.get(columns[x].at);
    if (!brush) return;
    const [y0, y1] = brush.ends.map(height);
    const across = { xsizemode: "pixel", xanchor: x, x0: -1, x1: 7 };
    layout.shapes.push({ type: "rect", ...across, y0: y0 - 0.02, y1: y1 + 0.02, fillcolor: colours.selected, line: { width: 0 } });
  });
  const line = (row) => [row.trial, { x: [...columns.keys()], y: axes.map(({ cell, height }) => height(cell(row))) }];
  const inside = (some) => some.filter((row) => store.passes(row.trial)).map(line);
  const [outside] = lineTraces(view, rows.filter((row) => !store.passes(row.trial)).map(line));
  const [leaders] = lineTraces(view, inside(keeping.slice(0, Math.ceil(keeping.length / 5))));
  const [broken] = lineTraces(view, inside(breaking));
  const [others, ...marked] = lineTraces(view, inside(rows));
  const labels = marked.at(-1);
  labels.text = labels.text.map((text, at) => (labels.textposition[at].endsWith("left") ? "" : text)); // The ticks are there.
  const hovertemplate = "trial %{customdata}<extra></extra>";
  const data = [
    { ...outside, name: "outside", opacity: 0.25 },
    others,
    { ...leaders, name: "leaders", line: { color: colours.running, width: 1.6 } },
    { ...broken, name: "breaking", line: { color: view.colours.bad, width: 1, dash: "dot" } },
    { ...lineTraces(view, inside(failed))[0], name: "failed", opacity: 0.35, line: { color: view.colours.bad, width: 1 } },
    ...marked,
  ].map((trace) => ({ ...trace, hovertemplate }));

  function dragged(box, start, end) {
    const { l, r, t, b } = PARALLEL_MARGIN;
    const x = across[0] + ((start.clientX - box.left - l) / (box.width - l - r)) * (across[1] - across[0]);
    const at = Math.min(Math.max(Math.round(x), 0), axes.length - 1);
    const heightOf = ({ clientY }) => HEIGHTS[1] - ((clientY - box.top - t) / (box.height - t - b)) * (HEIGHTS[1] - HEIGHTS[0]);
    const brush = axes[at].brush(...[start, end].map(heightOf).sort((first, second) => first - second));
    if (brush) store.brushes.set(columns[at].at, brush);
    else store.brushes.delete(columns[at].at);
    view.redraw();
  }
  const note = joined("the best fifth are blue", breaking.length && "the dotted break a limit", failed.length && "the red failed", "drag along an axis to filter");
  return { title: "parallel coordinates", note, data, layout, dragged, tall: true };
}
