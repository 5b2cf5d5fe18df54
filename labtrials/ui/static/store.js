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
  categories = new Map();
  details = new Map();
  importance = null;
  gallery = null;
  brushes = new Map();

  apply(message) {
    if (message.type === "everything") {
      Object.assign(this, { head: {}, rows: new Map(), curves: new Map(), kernel: [], categories: new Map() });
    } else if (!this.head) return;
    if (message.type === "detail") this.details.set(message.trial, message);
    if (message.type === "importance") this.importance = message;
    if (message.type === "gallery") this.gallery = message;
    Object.assign(this.head, message.head);
    for (const row of message.rows ?? []) this.rows.set(row.trial, { ...this.rows.get(row.trial), ...row });
    for (const [name, at, value] of message.categories ?? []) {
      if (!this.categories.has(name)) this.categories.set(name, []);
      this.categories.get(name).splice(at, 0, value);
    }
    this.kernel.push(...(message.kernel ?? []));
    for (const [trial, key, afresh, x, y] of message.curves ?? []) {
      if (!this.curves.has(key)) this.curves.set(key, new Map());
      const before = afresh ? null : this.curves.get(key).get(trial);
      const curve = before ? { x: before.x.concat(x), y: before.y.concat(y) } : { x, y };
      this.curves.get(key).set(trial, curve.x.length > MOST_POINTS ? thinned(curve, MOST_POINTS / 2) : curve);
    }
  }

  // Running trials are stored as cancelled too, unless another process is running them.
  loseKernel() {
    if (!this.head) return;
    if (this.head.elsewhere) return Object.assign(this.head, { left: "", state: "idle", free: "" });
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

  // Compares two rows, to put the better score first.
  byScore = (a, b) => (this.head.maximize ? b.score - a.score : a.score - b.score);

  curvesOf(key) {
    return [...(this.curves.get(key) ?? [])].filter(([trial]) => this.passes(trial));
  }

  get varying() {
    const columns = this.head.columns.map((column, at) => ({ ...column, at, categories: this.categories.get(column.name) }));
    return columns.filter((column) => column.varies);
  }
}
