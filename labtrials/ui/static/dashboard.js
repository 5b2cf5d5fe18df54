// The dashboard: it owns the elements, and draws when there is news. `send` is null in a report.

const COLOURS = ["ink", "faint", "grid", "paper", "others", "dots", "best", "running", "selected", "compared", "bad"];
// While a sweep runs, the kernel sends something every two seconds.
const LONGEST_SILENCE = 12000;

document.head.append(h("style", {}, STYLES));

export class Dashboard {
  store = new Store();
  tab = "Curves";
  selected = null;
  compared = null;
  chosenMetric = null;
  log = false;
  answered = false;
  gone = false;
  closed = "";
  refusal = "";
  unheard = [];
  drawCost = 0;
  drawnAt = 0;
  askedAt = {};

  constructor(send) {
    this.send = send;
    this.createdAt = Date.now();
    this.header = new Header(this);
    this.table = new TrialTable(this);
    this.detail = new DetailPane(this);
    this.root = h(
      "div",
      { class: "labtrials tex2jax_ignore mathjax_ignore", "data-lm-suppress-shortcuts": "true" },
      ...this.build(),
    );
    // The classic notebook would take what is typed here for its own shortcuts.
    this.root.addEventListener("keydown", (event) => event.target.matches("input, select") && event.stopPropagation());
    this.root.addEventListener("focusin", (event) => (this.focused = event.target));
    // A button that is removed with its output blurs too, and gets its focus back in moveTo.
    this.root.addEventListener("focusout", () =>
      setTimeout(() => this.root.contains(document.activeElement) || (this.focused = null)),
    );
    this.table.root.addEventListener("scroll", () => (this.scrolled = this.table.root.scrollTop));
    this.observers = [
      new ResizeObserver(() => this.redraw()),
      new MutationObserver(() => setTimeout(() => this.redraw(), 300)),
    ];
    setTimeout(() => this.redraw(), 1.1 * PATIENCE);
    this.observers[0].observe(this.root);
    this.observers[1].observe(document.body, { attributeFilter: ["data-jp-theme-name", "class"] });
  }

  build() {
    const el = (this.el = {
      form: h("div", { class: "lt-form" }),
      metric: h("select", {
        "aria-label": "Metric",
        onchange: () => ((this.chosenMetric = el.metric.value), this.redraw()),
      }),
      log: h("input", { type: "checkbox", onchange: () => ((this.log = el.log.checked), this.redraw()) }),
      filters: h("div", { class: "lt-line lt-filters", role: "group", "aria-label": "Filters" }),
      charts: h("div", { class: "lt-charts" }),
      gallery: h("div", { class: "lt-gallery", role: "group", "aria-label": "Gallery" }),
      failures: h("ul", { class: "lt-failures", "aria-label": "Failures by cause" }),
    });
    const tabs = Object.keys(TABS).map((name) => button(name, () => ((this.tab = name), this.redraw())));
    el.tabs = h("div", { class: "lt-tabs", role: "group", "aria-label": "Plots" }, ...tabs);
    el.logLabel = h("label", {}, el.log, " log scale");
    el.toolbar = h("div", { class: "lt-line lt-toolbar" }, el.tabs, gap(), el.metric, el.logLabel);
    return [el.form, this.header.root, el.toolbar, el.charts, el.gallery, el.filters, this.table.root, el.failures, this.detail.root];
  }

  get silent() {
    return Boolean(this.send) && this.store.head.state !== "idle" && Date.now() - this.newsAt > LONGEST_SILENCE;
  }

  get isHeard() {
    return this.answered && !this.gone && !this.silent;
  }

  isDrawn(trial) {
    return this.compared == null || trial === this.compared || trial === this.selected;
  }

  get metric() {
    const { metrics } = this.store.head;
    return metrics.includes(this.chosenMetric) ? this.chosenMetric : metrics[0];
  }

  moveTo(host) {
    host.replaceChildren(this.root);
    this.table.root.scrollTop = this.scrolled ?? 0;
    this.focused?.focus({ preventScroll: true });
    this.redraw();
  }

  // The kernel confirms each click, so that one which has to wait can be told apart.
  click(message) {
    this.unheard.push(Date.now());
    this.refusal = "";
    this.send({ ...message, click: true });
    setTimeout(() => this.redraw(), 1.1 * PATIENCE);
  }

  receive(message) {
    if (message.type === "heard") this.unheard.shift();
    this.answered ||= Boolean(message.answer);
    if (message.type === "refusal") this.refusal = message.text;
    if (message.type === "copy") navigator.clipboard?.writeText(message.text).catch(() => {});
    if (message.type === "closed") this.closed = message.text;
    if (message.type === "gone") (this.gone = true), this.store.loseKernel();
    this.newsAt = Date.now();
    clearTimeout(this.watch);
    this.watch = setTimeout(() => this.redraw(), 1.05 * LONGEST_SILENCE);
    this.store.apply(message);
    this.redraw();
  }

  select(trial, event) {
    if (event?.shiftKey && this.selected != null) return this.compare(trial);
    [this.selected, this.compared] = [this.selected === trial ? null : trial, null];
    this.redraw();
  }

  compare(trial) {
    this.compared = trial !== this.selected && this.store.rows.has(trial) ? trial : null;
    if (this.compared != null) this.tab = "Curves";
    this.redraw();
  }

  // Merges bursts of news, and leaves the page at least half of its time.
  redraw() {
    this.timer ??= setTimeout(
      () => {
        this.timer = null;
        const began = performance.now();
        if (this.store.head && this.root.offsetWidth) this.draw();
        this.drawnAt = performance.now();
        this.drawCost = this.drawnAt - began;
      },
      Math.max(0, this.drawnAt + this.drawCost - performance.now()),
    );
  }

  // Asks once for each `version`, and at most every `pause` milliseconds while the sweep runs.
  ask(purpose, message, version, pause) {
    const last = this.askedAt[purpose];
    if (!this.isHeard || last?.version === version) return;
    if (last && last.trial === message.trial && this.store.head.state !== "idle" && Date.now() - last.time < pause)
      return;
    this.askedAt[purpose] = { version, trial: message.trial, time: Date.now() };
    this.send(message);
  }

  draw() {
    const { head, rows } = this.store;
    for (const purpose of ["selected", "compared"]) {
      const row = rows.get(this[purpose]);
      const version = row && [row.trial, row.status, row.time, row.remark, head.done].join();
      if (row) this.ask(purpose, { type: "detail", trial: row.trial }, version, 1000);
    }
    if (this.tab === "Importance") this.ask("importance", { type: "importance" }, head.done, 5000);
    if (this.tab === "Gallery") this.ask("gallery", { type: "gallery" }, `${head.done}/${head.state}`, 5000);
    if (head.unsent.includes(this.metric)) this.ask("metric", { type: "metric", name: this.metric }, this.metric, 0);
    this.root.classList.toggle("lt-single", head.single);
    this.root.dataset.state = head.state;
    this.header.draw();
    this.drawToolbar();
    this.readTheme();
    drawPlots(this, this.el.charts);
    drawGallery(this, this.el.gallery);
    this.drawFilters();
    this.table.root.hidden = !rows.size || (head.single && rows.size === 1 && this.selected === null && !this.hasForm);
    this.table.draw();
    rebuild(this.el.failures, head.failures, () =>
      head.failures.map(({ cause, count, trial, shared, mark }) => {
        const values = shared.length ? ` all with ${shared.join(" and ")}` : "";
        return h("li", {}, button(`${mark[0]} ${count} ${cause}`, () => this.select(trial)), values);
      }),
    );
    this.detail.draw();
  }

  drawFilters() {
    const { brushes, rows } = this.store;
    const count = brushes.size && `${this.store.shown.length} of ${rows.size} trials have`;
    const remove = (key) => () => (brushes.delete(key), this.redraw());
    this.el.filters.hidden = !brushes.size;
    rebuild(this.el.filters, [count, [...brushes.values()].map(({ text }) => text)], () => [
      h("span", { class: "lt-faint" }, count),
      ...[...brushes].map(([key, { text }]) => button(`${shortened(text, 60)} ✕`, remove(key), { title: `Remove the filter ${text}` })),
    ]);
  }

  drawToolbar() {
    const { el } = this;
    const { head } = this.store;
    el.tabs.hidden = head.single;
    el.toolbar.hidden = head.single && !head.metrics.length;
    for (const tab of el.tabs.children) {
      tab.ariaPressed = String(tab.textContent === this.tab);
      tab.hidden = { Front: head.charts.length <= FIRST_TRADE_OFF, Gallery: !head.figures }[tab.textContent] ?? false;
    }
    rebuild(el.metric, head.metrics, () => head.metrics.map((name) => h("option", { value: name }, name)));
    el.metric.value = this.metric;
    el.metric.hidden = this.tab !== "Curves" || head.metrics.length < 2;
    el.logLabel.hidden = ["Importance", "Gallery"].includes(this.tab);
  }

  readTheme() {
    const probe = this.root.appendChild(h("span"));
    const resolve = (name) => ((probe.style.color = `var(--lt-${name})`), getComputedStyle(probe).color);
    const [red, green, blue] = resolve("ink")
      .match(/[\d.]+/g)
      .map(Number);
    this.root.classList.toggle("lt-dark", red + green + blue > 400);
    this.colours = Object.fromEntries(COLOURS.map((name) => [name, resolve(name)]));
    this.font = getComputedStyle(probe).fontFamily;
    probe.remove();
  }

  dispose() {
    [this.timer, this.watch].forEach((timer) => clearTimeout(timer));
    this.observers.forEach((observer) => observer.disconnect());
    [...this.el.charts.children].forEach(removeFigure);
  }
}
