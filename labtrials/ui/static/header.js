// What stands above the plots: progress, the best so far, notes, and the sweep's controls.

const BLOCKED =
  "Clicks cannot reach this kernel while the cell runs. To stop, interrupt it; for these controls, use --background.";
const BUSY = "The kernel is busy with a cell, and will act on your click when that ends. To have it act now, interrupt it.";
const GONE = "The kernel has died or been restarted, so this view has ended. Run the cell again: a named sweep goes on.";
const GONE_ALONE = "The kernel has died or been restarted. The sweep runs without it: run its cell again, or lt.load it, to watch.";
const SILENT = "The kernel has stopped answering. It may have died, or be held up by a long call.";
const PATIENCE = 1000;
const FINDINGS_AT_FIRST = 2;

class Header {
  constructor(view) {
    this.view = view;
    const number = (label, value, onchange) => h("input", { type: "number", min: 1, value, "aria-label": label, onchange });
    const el = (this.el = {
      title: h("strong"),
      goal: h("span", { class: "lt-faint" }),
      count: h("span", { class: "lt-count" }),
      bar: h("progress", { max: 1, "aria-label": "Progress" }),
      best: h("div", { class: "lt-best" }),
      origin: h("div", { class: "lt-faint lt-origin" }),
      notes: h("div", { class: "lt-notes", role: "status" }),
      advice: h("ul", { class: "lt-advice", "aria-label": "Advice" }),
      workers: number("Workers", 1, () => view.click({ type: "workers", count: el.workers.value })),
      pause: button("Pause", () => view.click({ type: "pause", paused: view.store.head.state !== "paused" })),
      stop: button("Stop sweep", () => view.click({ type: "stop" })),
      moreCount: number("Trials to add", 10, () => view.receive({ type: "refusal", text: "" })),
      more: button("Run more", (event) => this.runMore(event)),
    });
    // JupyterLab takes the Enter key before the input can report its change.
    el.workers.addEventListener("keyup", ({ key }) => key === "Enter" && el.workers.blur());
    el.workersLabel = h("label", {}, "Workers ", el.workers);
    el.controls = h("fieldset", { class: "lt-line" }, el.workersLabel, el.pause, el.stop, el.moreCount, el.more);
    const line = h("div", { class: "lt-line" }, el.title, el.goal, el.count, gap(), el.controls);
    this.root = h("div", {}, line, el.bar, el.best, el.origin, el.notes, el.advice);
  }

  // A second click asks for nothing more, as long as the first has shown no effect.
  runMore({ timeStamp }) {
    if (this.view.unheard.length || timeStamp - this.askedAt < DOUBLE_CLICK.time) return;
    this.askedAt = timeStamp;
    this.view.click({ type: "more", count: this.el.moreCount.value });
  }

  draw() {
    const { el, view } = this;
    const { head, rows } = view.store;
    const run = head.single && [...rows.values()].at(-1);
    const score = run && run.score != null && `${head.metric} ${formatNumber(run.score, head.digits)}`;
    const state = view.silent ? "no answer" : head.state === "paused" ? "paused" : head.left;
    const facts = run
      ? [run.status, score, formatTime(run.time), `peak ${formatSize(run.peak)}`, run.remark]
      : [head.total == null ? `${head.done} trials` : `${head.done} of ${head.total} trials`, state, head.elsewhere];
    setText(el.title, head.title);
    setText(el.goal, head.goal);
    setText(el.count, joined(...facts));
    el.bar.value = head.share;
    el.bar.hidden = head.state === "idle";
    el.best.hidden = head.single;
    rebuild(el.best, [head.best, head.nobest], () => {
      if (!head.best) return [h("span", { class: "lt-faint" }, head.nobest || "No trial has a score yet.")];
      const { trial, score, others, params } = head.best;
      const select = button(`trial ${trial}`, () => view.select(trial));
      return [h("b", {}, `★ ${score}`), ...(others ? [h("span", {}, others)] : []), select, h("span", {}, params)];
    });
    setText(el.origin, head.origin);
    el.origin.hidden = !head.origin;
    const blocked = view.send && !view.answered && head.state !== "idle" && Date.now() - view.createdAt > PATIENCE;
    const busy = Date.now() - view.unheard[0] > PATIENCE;
    const trouble = view.gone ? (head.elsewhere ? GONE_ALONE : GONE) : view.silent ? SILENT : view.closed || (blocked && BLOCKED) || (busy && BUSY);
    const notes = [head.learnt, ...head.notes, view.refusal].filter(Boolean);
    rebuild(el.notes, [notes, trouble], () => [
      ...notes.map((note) => h("p", {}, note)),
      ...(trouble ? [h("p", { class: view.gone || view.silent || view.closed ? "lt-alarm" : null }, trouble)] : []),
    ]);
    // An ablation's findings are its result, so none is folded away.
    const showsAll = this.allAdvice || head.ablation || head.advice.length <= FINDINGS_AT_FIRST + 1;
    const most = showsAll ? Infinity : FINDINGS_AT_FIRST;
    const rest = button(`${head.advice.length - most} more findings`, () => ((this.allAdvice = true), view.redraw()));
    rebuild(el.advice, [head.advice, most], () =>
      [...head.advice.slice(0, most), ...(most < Infinity ? [rest] : [])].map((finding) => h("li", {}, finding)),
    );
    this.drawControls();
  }

  drawControls() {
    const { el, view } = this;
    const { head } = view.store;
    const idle = head.state === "idle";
    el.controls.hidden = !view.send || !head.runnable;
    el.controls.disabled = !view.isHeard;
    el.more.disabled = Boolean(view.closed);
    el.stop.hidden = idle;
    el.pause.hidden = el.workersLabel.hidden = idle || head.single;
    el.more.hidden = el.moreCount.hidden = head.single;
    setText(el.stop, head.single ? "Stop run" : "Stop sweep");
    setText(el.pause, head.state === "paused" ? "Resume" : "Pause");
    if (document.activeElement !== el.workers) el.workers.value = head.workers;
  }
}
