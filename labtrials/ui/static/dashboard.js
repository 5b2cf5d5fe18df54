// The dashboard: it owns the elements, and draws when there is news. `send` is null in a report.

const COLOURS = ["ink", "faint", "grid", "paper", "others", "dots", "best", "running", "selected", "bad"];
const PLOT_CONFIG = { displayModeBar: false, typesetMath: false, showTips: false, doubleClick: "reset" };
const BLOCKED =
  "Clicks cannot reach this kernel while the cell runs. To stop, interrupt it; for these controls, use --background.";
const BUSY = "The kernel is busy with a cell, and will act on your click when that ends. To have it act now, interrupt it.";
const PATIENCE = 1000;
const TABS = {
  Curves: (view) =>
    [view.metric != null ? lossChart(view) : view.store.head.single ? null : bestChart(view), memoryChart(view)].filter(
      Boolean,
    ),
  Front: frontCharts,
  "Best so far": (view) => [bestChart(view), paretoChart(view)],
  Parameters: parameterCharts,
  Parallel: (view) => [parallelChart(view)],
  Importance: importanceCharts,
};

document.head.append(h("style", {}, STYLES));

export class Dashboard {
  store = new Store();
  tab = "Curves";
  selected = null;
  chosenMetric = null;
  log = false;
  answered = false;
  refusal = "";
  unheard = [];
  drawCost = 0;
  drawnAt = 0;
  askedAt = {};

  constructor(send) {
    this.send = send;
    this.createdAt = Date.now();
    this.table = new TrialTable(this);
    this.root = h(
      "div",
      { class: "labtrials tex2jax_ignore mathjax_ignore", "data-lm-suppress-shortcuts": "true" },
      ...this.build(),
    );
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
    const button = (text, onclick) => h("button", { type: "button", onclick }, text);
    const number = (label, value, onchange) =>
      h("input", { type: "number", min: 1, value, "aria-label": label, onchange });
    const el = (this.el = {
      form: h("div", { class: "lt-form" }),
      title: h("strong"),
      goal: h("span", { class: "lt-faint" }),
      count: h("span", { class: "lt-count" }),
      bar: h("progress", { max: 1, "aria-label": "Progress" }),
      best: h("div", { class: "lt-best" }),
      notes: h("div", { class: "lt-notes", role: "status" }),
      advice: h("ul", { class: "lt-advice", "aria-label": "Advice" }),
      workers: number("Workers", 1, () => this.click({ type: "workers", count: el.workers.value })),
      pause: button("Pause", () => this.click({ type: "pause", paused: this.store.head.state !== "paused" })),
      stop: button("Stop sweep", () => this.click({ type: "stop" })),
      moreCount: number("Trials to add", 10),
      more: button("Run more", () => ((this.refusal = ""), this.click({ type: "more", count: el.moreCount.value }))),
      metric: h("select", {
        "aria-label": "Metric",
        onchange: () => ((this.chosenMetric = el.metric.value), this.redraw()),
      }),
      log: h("input", { type: "checkbox", onchange: () => ((this.log = el.log.checked), this.redraw()) }),
      charts: h("div", { class: "lt-charts" }),
      failures: h("ul", { class: "lt-failures", "aria-label": "Failures by cause" }),
      detail: h("section", { class: "lt-detail", "aria-label": "Selected trial" }),
    });
    const tabs = Object.keys(TABS).map((name) => button(name, () => ((this.tab = name), this.redraw())));
    el.tabs = h("div", { class: "lt-tabs", role: "group", "aria-label": "Plots" }, ...tabs);
    el.workersLabel = h("label", {}, "Workers ", el.workers);
    el.logLabel = h("label", {}, el.log, " log scale");
    el.controls = h("fieldset", { class: "lt-line" }, el.workersLabel, el.pause, el.stop, el.moreCount, el.more);
    const gap = () => h("span", { class: "lt-gap" });
    return [
      el.form,
      h("div", { class: "lt-line" }, el.title, el.goal, el.count, gap(), el.controls),
      el.bar,
      el.best,
      el.notes,
      el.advice,
      (el.toolbar = h("div", { class: "lt-line lt-toolbar" }, el.tabs, gap(), el.metric, el.logLabel)),
      el.charts,
      this.table.root,
      el.failures,
      el.detail,
    ];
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

  async showForm(manager, id) {
    if (this.formView) return;
    this.formView = manager.get_model(id).then((model) => manager.create_view(model));
    const view = await this.formView;
    const widget = view.luminoWidget ?? view.pWidget; // The second is ipywidgets 7's name.
    const attach = () =>
      this.el.form.isConnected ? widget.constructor.attach(widget, this.el.form) : setTimeout(attach, 200);
    attach();
  }

  // The kernel confirms each click, so that one which has to wait can be told apart.
  click(message) {
    this.unheard.push(Date.now());
    this.send({ ...message, click: true });
    setTimeout(() => this.redraw(), 1.1 * PATIENCE);
  }

  receive(message) {
    if (message.type === "heard") this.unheard.shift();
    this.answered ||= Boolean(message.answer);
    if (message.type === "refusal") this.refusal = message.text;
    if (message.type === "copy") navigator.clipboard?.writeText(message.text).catch(() => {});
    this.store.apply(message);
    this.redraw();
  }

  select(trial) {
    this.selected = this.selected === trial ? null : trial;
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
  ask(message, version, pause) {
    const last = this.askedAt[message.type];
    if (!this.answered || last?.version === version) return;
    if (last && last.trial === message.trial && this.store.head.state !== "idle" && Date.now() - last.time < pause)
      return;
    this.askedAt[message.type] = { version, trial: message.trial, time: Date.now() };
    this.send(message);
  }

  draw() {
    const { head, rows } = this.store;
    const row = rows.get(this.selected);
    if (row) this.ask({ type: "detail", trial: row.trial }, [row.trial, row.status, row.time].join(), 1000);
    if (this.tab === "Importance") this.ask({ type: "importance" }, head.done, 5000);
    this.root.classList.toggle("lt-single", head.single);
    this.root.dataset.state = head.state;
    this.drawHeader();
    this.drawControls();
    this.drawCharts();
    this.table.root.hidden = !rows.size || (head.single && rows.size === 1 && this.selected === null && !this.formView);
    this.table.draw();
    rebuild(this.el.failures, head.failures, () =>
      head.failures.map(({ cause, count, trial }) =>
        h("li", {}, h("button", { type: "button", onclick: () => this.select(trial) }, `✕ ${count} ${cause}`)),
      ),
    );
    drawDetail(this, this.el.detail);
  }

  drawHeader() {
    const { el } = this;
    const { head, rows } = this.store;
    const run = head.single && [...rows.values()].at(-1);
    const state = head.state === "paused" ? "paused" : head.left;
    const facts = run
      ? [
          run.status,
          run.score != null && `${head.metric} ${formatNumber(run.score)}`,
          formatTime(run.time),
          `peak ${formatSize(run.peak)}`,
          run.remark,
        ]
      : [`${head.done} of ${head.total} trials`, state];
    setText(el.title, head.title);
    setText(el.goal, head.goal);
    setText(el.count, facts.filter(Boolean).join(" · "));
    el.bar.value = head.share;
    el.bar.hidden = head.state === "idle";
    el.best.hidden = head.single;
    rebuild(el.best, [head.best, head.nobest], () => {
      if (!head.best) return [h("span", { class: "lt-faint" }, head.nobest || "No trial has a score yet.")];
      const { trial, score, others, params } = head.best;
      return [
        h("b", {}, `★ ${score}`),
        ...(others ? [h("span", {}, others)] : []),
        h("button", { type: "button", onclick: () => this.select(trial) }, `trial ${trial}`),
        h("span", {}, params),
      ];
    });
    const blocked = this.send && !this.answered && head.state !== "idle" && Date.now() - this.createdAt > PATIENCE;
    const busy = Date.now() - this.unheard[0] > PATIENCE;
    const notes = [...head.notes, this.refusal, blocked && BLOCKED, busy && BUSY].filter(Boolean);
    rebuild(el.notes, notes, () => notes.map((note) => h("p", {}, note)));
    rebuild(el.advice, head.advice, () => head.advice.map((finding) => h("li", {}, finding)));
  }

  drawControls() {
    const { el } = this;
    const { head } = this.store;
    const idle = head.state === "idle";
    el.controls.hidden = !this.send || !head.runnable;
    el.controls.disabled = !this.answered;
    el.stop.hidden = idle;
    el.pause.hidden = el.workersLabel.hidden = idle || head.single;
    el.more.hidden = el.moreCount.hidden = head.single || head.aside;
    setText(el.stop, head.single ? "Stop run" : "Stop sweep");
    setText(el.pause, head.state === "paused" ? "Resume" : "Pause");
    if (document.activeElement !== el.workers) el.workers.value = head.workers;
    el.tabs.hidden = head.single;
    el.toolbar.hidden = head.single && !head.metrics.length;
    for (const tab of el.tabs.children) {
      tab.ariaPressed = String(tab.textContent === this.tab);
      tab.hidden = tab.textContent === "Front" && !head.others.length && !head.limits.length;
    }
    rebuild(el.metric, head.metrics, () => head.metrics.map((name) => h("option", { value: name }, name)));
    el.metric.value = this.metric;
    el.metric.hidden = this.tab !== "Curves" || head.metrics.length < 2;
    el.logLabel.hidden = this.tab === "Importance";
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

  drawCharts() {
    this.readTheme();
    const { charts } = this.el;
    const figures = TABS[this.tab](this);
    while (charts.children.length > figures.length) this.removeChart(charts.lastChild);
    while (charts.children.length < figures.length) {
      charts.append(
        h(
          "figure",
          {},
          h("figcaption", {}, h("b"), h("span", { class: "lt-faint" })),
          h("div", { class: "lt-plot", role: "img" }),
        ),
      );
    }
    figures.forEach(({ small }, at) => charts.children[at].classList.toggle("lt-small", Boolean(small)));
    figures.forEach(({ title, note = "", data, layout, unhurried }, at) => {
      const [caption, plot] = charts.children[at].children;
      setText(caption.firstChild, title);
      setText(caption.lastChild, note);
      plot.ariaLabel = `Plot: ${title}`;
      Object.assign(layout, {
        width: plot.clientWidth,
        height: plot.clientHeight,
        uirevision: `${this.tab}/${title}/${this.log}`,
      });
      // Memory changes with every message, and the browser shares its cores with the trials.
      const pause = unhurried && this.store.head.state === "running" ? Math.max(500, 10 * this.drawCost) : 0;
      const state = [this.selected, layout.uirevision, layout.width, this.colours.ink].join();
      if (state === plot.drawnIn && performance.now() - plot.drawnAt < pause) return;
      const drawn = JSON.stringify([data, layout]);
      if (drawn === plot.drawnFrom) return;
      Object.assign(plot, { drawnIn: state, drawnAt: performance.now() });
      const first = !plot.drawnFrom;
      plot.drawnFrom = drawn;
      Plotly.react(plot, data, layout, PLOT_CONFIG);
      if (first)
        plot.on("plotly_click", ({ points }) => points[0]?.customdata != null && this.select(points[0].customdata));
    });
  }

  removeChart(figure) {
    Plotly.purge(figure.lastChild);
    figure.remove();
  }

  dispose() {
    clearTimeout(this.timer);
    this.observers.forEach((observer) => observer.disconnect());
    [...this.el.charts.children].forEach((figure) => this.removeChart(figure));
  }
}
