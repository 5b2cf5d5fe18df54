// What the page knows of a sweep.

const MOST_POINTS = 4000;

// Keeps each bucket's lowest and highest point and its gaps, so that spikes survive.
function thinned({ x, y }, most) {
  if (x.length <= most) return { x, y };
  const width = Math.ceil(x.length / Math.max(1, most >> 1));
  const kept = new Set([0, x.length - 1]);
  for (let start = 0; start < x.length; start += width) {
    let low = start;
    let high = start;
    for (let at = start; at < Math.min(start + width, x.length); at++) {
      if (y[at] < y[low]) low = at;
      if (y[at] > y[high]) high = at;
    }
    kept.add(low).add(high);
  }
  const order = [...kept].sort((a, b) => a - b);
  return { x: order.map((at) => x[at]), y: order.map((at) => y[at]) };
}

class Store {
  head = null;
  rows = new Map();
  curves = new Map();
  kernel = [];
  details = new Map();
  importance = null;
  brushes = new Map();

  apply(message) {
    if (message.type === "everything") {
      Object.assign(this, { head: {}, rows: new Map(), curves: new Map(), kernel: [] });
    } else if (!this.head) return;
    if (message.type === "detail") this.details.set(message.trial, message);
    if (message.type === "importance") this.importance = message;
    Object.assign(this.head, message.head);
    for (const row of message.rows ?? []) this.rows.set(row.trial, { ...this.rows.get(row.trial), ...row });
    this.kernel.push(...(message.kernel ?? []));
    for (const [trial, key, afresh, x, y] of message.curves ?? []) {
      if (!this.curves.has(key)) this.curves.set(key, new Map());
      const before = afresh ? null : this.curves.get(key).get(trial);
      const curve = before ? { x: before.x.concat(x), y: before.y.concat(y) } : { x, y };
      this.curves.get(key).set(trial, curve.x.length > MOST_POINTS ? thinned(curve, MOST_POINTS / 2) : curve);
    }
  }

  // They are stored as cancelled too.
  loseKernel() {
    if (!this.head) return;
    Object.assign(this.head, { left: this.head.state === "idle" ? this.head.left : "ended", state: "idle", free: "" });
    for (const row of this.rows.values())
      if (["pending", "running"].includes(row.status))
        Object.assign(row, { status: "cancelled", remark: "lost with the kernel" });
  }

  // Whether a trial is in all the parts of the axes that have been brushed.
  passes(trial) {
    const row = this.rows.get(trial);
    return [...this.brushes.values()].every((brush) => row && brush.holds(row));
  }

  get shown() {
    return [...this.rows.values()].filter((row) => this.passes(row.trial));
  }

  get ranked() {
    return this.shown.filter((row) => row.ranked);
  }

  curvesOf(key) {
    return [...(this.curves.get(key) ?? [])].filter(([trial]) => this.passes(trial));
  }

  get varying() {
    return this.head.columns.map((column, at) => ({ ...column, at })).filter((column) => column.varies);
  }

  // Turns the time of day into seconds of the sweep, leaving out the breaks between its runs.
  clock() {
    const spans = [];
    const started = [...this.rows.values()].filter((row) => row.started).sort((a, b) => a.started - b.started);
    for (const row of started) {
      const last = spans.at(-1);
      const end = row.started + row.time;
      if (last && row.started < last.end + 2) last.end = Math.max(last.end, end);
      else spans.push({ start: row.started, end, before: last ? last.before + last.end - last.start : 0 });
    }
    return (time) => {
      const span = spans.findLast((each) => each.start <= time);
      return span ? span.before + Math.min(time, span.end + 1) - span.start : 0;
    };
  }
}
