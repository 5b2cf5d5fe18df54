// The table of trials.

const GLYPHS = { pending: "○", running: "▸", ok: "✓", pruned: "✂\ufe0e", cancelled: "–" };
const WRITERS = { s: (seconds) => `${formatNumber(seconds, 3)} s`, MB: formatSize };
const PAGE = 100;
const DOUBLE_CLICK = { time: 800, pixels: 6 };

class TrialTable {
  sort = { column: "trial", descending: true };
  limit = PAGE;
  elements = new Map();

  constructor(view) {
    this.view = view;
    this.head = h("tr");
    this.body = h("tbody");
    this.more = button("", () => ((this.limit += PAGE), view.redraw()));
    const table = h("table", { class: "lt-trials", "aria-label": "Trials" }, h("thead", {}, this.head), this.body);
    this.root = h("div", { class: "lt-table" }, table, this.more);
    this.body.addEventListener("click", (event) => this.dropIfRepeated(event), { capture: true });
  }

  // By the second click on Stop, another trial's row may have slid under the pointer.
  dropIfRepeated(event) {
    const last = this.lastStop;
    const isNear = last && Math.hypot(event.clientX - last.clientX, event.clientY - last.clientY) < DOUBLE_CLICK.pixels;
    if (event.detail && isNear && event.timeStamp - last.timeStamp < DOUBLE_CLICK.time) event.stopPropagation();
    else if (event.target.matches(".lt-cancel")) this.lastStop = event;
  }

  columns() {
    const { store } = this.view;
    const onDevice = store.curves.has("gpu");
    return [
      { id: "trial", name: "trial", value: (row) => row.trial },
      { id: "status", name: "status", value: (row) => row.status, left: true },
      {
        id: "score",
        name: store.head.metric ?? "score",
        value: (row) => row.score,
        write: (score, row) => formatNumber(score, store.head.digits) + (row.error == null ? "" : ` ± ${formatNumber(row.error, 2)}`),
      },
      ...store.head.others.map((goal, at) => ({
        id: `other-${at}`,
        name: goal.name,
        value: (row) => row.others?.[at],
        write: (value) => (value == null ? "" : (WRITERS[goal.unit] ?? formatNumber)(value)),
      })),
      ...store.varying.map(({ name, at }) => ({ id: `param-${at}`, name, value: (row) => row.params[at] })),
      { id: "peak", name: "peak", value: (row) => row.peak, write: formatSize },
      ...(onDevice ? [{ id: "gpu", name: "GPU peak", value: (row) => row.gpu, write: formatSize }] : []),
      { id: "time", name: "time", value: (row) => row.time, write: formatTime },
      { id: "remark", name: "note", value: (row) => row.remark, left: true },
    ];
  }

  sortBy(id) {
    const bestFirst = id === "score" && this.view.store.head.maximize;
    this.sort = { column: id, descending: this.sort.column === id ? !this.sort.descending : bestFirst };
    this.view.redraw();
  }

  draw() {
    const columns = this.columns();
    rebuild(
      this.head,
      columns.map((column) => column.name),
      () =>
        columns
          .map(({ id, name, left }) =>
            h(
              "th",
              { scope: "col", "data-column": id, class: left && "lt-left" },
              button(name, () => this.sortBy(id), { title: name }),
            ),
          )
          .concat(h("th", { "aria-label": "Actions" })),
    );
    for (const cell of this.head.children) {
      cell.ariaSort =
        cell.dataset.column !== this.sort.column ? null : this.sort.descending ? "descending" : "ascending";
    }
    const { value } = columns.find((column) => column.id === this.sort.column) ?? columns[0];
    const rows = this.view.store.shown.sort((first, second) => {
      const [a, b] = [value(first), value(second)];
      if (a == null || b == null) return (a == null) - (b == null);
      return compareCells(a, b) * (this.sort.descending ? -1 : 1);
    });
    const shown = rows.filter((row, at) => at < this.limit || row.trial === this.view.selected);
    const elements = new Map(shown.map((row) => [row.trial, this.drawRow(row, columns)]));
    for (const [trial, element] of this.elements) if (!elements.has(trial)) element.remove();
    [...elements.values()].forEach(
      (element, at) =>
        this.body.children[at] === element || this.body.insertBefore(element, this.body.children[at] ?? null),
    );
    this.elements = elements;
    this.more.hidden = shown.length === rows.length;
    setText(this.more, `Show more (${rows.length - shown.length} hidden)`);
  }

  drawRow(row, columns) {
    const { view } = this;
    const element =
      this.elements.get(row.trial) ?? h("tr", { "data-trial": row.trial, onclick: (event) => view.select(row.trial, event) });
    rebuild(element, columns.map(({ id }) => id), () => {
      const [first, ...others] = columns.map(({ id, left }) =>
        h("td", { "data-column": id, class: left && "lt-left" }),
      );
      first.append(button("", null, { "aria-label": `Select trial ${row.trial}` }));
      const stop = (event) => (event.stopPropagation(), view.click({ type: "cancel", trial: row.trial }));
      const action = button("Stop", stop, { class: "lt-cancel", "aria-label": `Stop trial ${row.trial}` });
      return [first, ...others, h("td", {}, action)];
    });
    const best = row.trial === view.store.head.best?.trial && view.store.rows.size > 1;
    const standing = best ? "★ best" : row.front && "◆ on the front";
    columns.forEach(({ id, value, write = (each) => formatNumber(each) }, at) => {
      const cell = element.children[at];
      if (id === "trial") setText(cell.firstChild, String(row.trial));
      else if (id === "remark") setTitledText(cell, [standing, row.remark].filter(Boolean).join("; "));
      else setTitledText(cell, String(write(value(row), row)));
      if (id === "status") cell.dataset.glyph = GLYPHS[row.status] ?? "✕";
    });
    element.dataset.status = row.status;
    element.classList.toggle("lt-best-row", best);
    element.classList.toggle("lt-compared", row.trial === view.compared);
    element.ariaSelected = String(row.trial === view.selected);
    element.firstChild.firstChild.ariaPressed = element.ariaSelected;
    const stop = element.lastChild.firstChild;
    stop.hidden = row.status !== "running" || !view.send;
    stop.disabled = !view.isHeard;
    return element;
  }
}
