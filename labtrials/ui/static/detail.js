// All about the selected trial.

function drawDisplay(data) {
  const raster = ["image/png", "image/jpeg"].find((type) => data[type]);
  const vector = data["image/svg+xml"] && `data:image/svg+xml,${encodeURIComponent(data["image/svg+xml"])}`;
  const src = raster ? `data:${raster};base64,${data[raster]}` : vector;
  return src
    ? h("img", { src, alt: data["text/plain"] ?? "" })
    : h("pre", {}, asOnScreen(String(data["text/plain"] ?? "")));
}

function factsOf(title, pairs, write) {
  const rows = pairs.map(([name, value]) => h("tr", {}, h("td", {}, name), h("td", {}, write(value))));
  return rows.length ? [h("table", { class: "lt-facts", "aria-label": title }, h("tr", {}, h("th", { colspan: 2 }, title)), ...rows)] : [];
}

const TEXTS = {
  error: "Error",
  leak: "Leak",
  repeats: "Repeats",
  attempts: "Attempts",
  leftovers: "Left over, and ended",
  output: "Output",
};

// Its elements last while the trial runs, and so does the place where one is reading.
class DetailPane {
  constructor(view) {
    this.view = view;
    const other = h("input", { type: "number", min: 0, "aria-label": "Compare with trial" });
    other.oninput = () => view.compare(other.value === "" ? null : Number(other.value));
    const el = (this.el = {
      title: h("strong"),
      rank: h("span", { class: "lt-faint" }),
      other,
      copy: button("Copy trial as code", () => this.copy()),
      code: h("pre", { tabindex: 0, hidden: true, "aria-label": "Code" }),
      remark: h("p"),
      facts: h("div", { class: "lt-pair" }),
      comparison: h("div"),
      displays: h("div"),
    });
    el.otherLabel = h("label", { title: "Or click another trial with Shift held" }, "Compare with ", other);
    this.texts = Object.entries(TEXTS).map(([key, title]) => [
      key,
      h("div", {}, h("h5", {}, title), h("pre", { tabindex: 0, "aria-label": title })),
    ]);
    el.own = h("div", {}, el.remark, el.facts, ...this.texts.map(([, part]) => part), el.displays);
    const close = button("Close", () => view.select(view.selected));
    const heading = h("div", { class: "lt-line" }, el.title, el.rank, gap(), el.otherLabel, el.copy, close);
    this.root = h("section", { class: "lt-detail", "aria-label": "Selected trial" }, heading, el.code, el.comparison, el.own);
  }

  copy() {
    this.el.code.hidden = false;
    navigator.clipboard?.writeText(this.el.code.textContent).catch(() => {});
  }

  draw() {
    const { el, view } = this;
    const trials = [view.selected, view.compared];
    const [row, otherRow] = trials.map((trial) => view.store.rows.get(trial));
    const [detail, otherDetail] = trials.map((trial) => view.store.details.get(trial));
    const isNew = this.trial !== view.selected;
    this.trial = view.selected;
    this.root.hidden = !row;
    if (!row) return;
    if (isNew) el.code.hidden = true;
    if (document.activeElement !== el.other) el.other.value = view.compared ?? "";
    setText(el.title, `Trial ${row.trial}: ${row.status}`);
    setText(el.rank, joined(detail?.rank, detail && `seed ${detail.seed}`));
    setText(el.code, detail?.code ?? "");
    el.copy.hidden = !detail;
    el.otherLabel.hidden = view.store.rows.size < 2;
    const both = detail && otherDetail;
    el.own.hidden = Boolean(both);
    rebuild(el.comparison, both && [row, otherRow, detail.results, otherDetail.results], () =>
      both ? comparison([detail, otherDetail], [row, otherRow]) : [],
    );
    const missing = !view.send
      ? "The rest was left out, to keep this file small."
      : view.gone
        ? "lt.load has the rest, if the sweep has a name."
        : "The rest comes when the kernel is free.";
    setText(el.remark, joined(row.remark, (!detail || (otherRow && !otherDetail)) && missing));
    rebuild(el.facts, [detail?.params, detail?.results], () => [
      ...factsOf("Parameters", detail?.params ?? [], String),
      ...factsOf("Results", detail?.results ?? [], (value) => formatNumber(value, 6)),
    ]);
    for (const [key, part] of this.texts) {
      const pre = part.lastChild;
      const follows = pre.scrollTop > 0 && pre.scrollTop + pre.clientHeight >= pre.scrollHeight - 2;
      const place = isNew ? 0 : pre.scrollTop;
      part.hidden = !detail?.[key];
      setText(pre, asOnScreen(detail?.[key] ?? ""));
      pre.scrollTop = follows && !isNew ? pre.scrollHeight : place;
    }
    rebuild(el.displays, detail?.displays, () => (detail?.displays ?? []).map(drawDisplay));
  }
}
