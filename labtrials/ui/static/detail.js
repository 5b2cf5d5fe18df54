// All about the selected trial.

function drawDisplay(data) {
  const raster = ["image/png", "image/jpeg"].find((type) => data[type]);
  const vector = data["image/svg+xml"] && `data:image/svg+xml,${encodeURIComponent(data["image/svg+xml"])}`;
  const src = raster ? `data:${raster};base64,${data[raster]}` : vector;
  return src
    ? h("img", { src, alt: data["text/plain"] ?? "" })
    : h("pre", {}, asOnScreen(String(data["text/plain"] ?? "")));
}

function drawDetail(view, element) {
  const row = view.store.rows.get(view.selected);
  element.hidden = !row;
  if (!row) return;
  const detail = view.store.details.get(row.trial);
  rebuild(element, [row.trial, row.status, detail && { ...detail, curves: null }], () => {
    const part = (title, text) => (text ? [h("h5", {}, title), h("pre", { tabindex: 0 }, asOnScreen(text))] : []);
    const code = h("pre", { tabindex: 0, hidden: true }, detail?.code ?? "");
    const copy = () => ((code.hidden = false), navigator.clipboard?.writeText(detail.code).catch(() => {}));
    const missing = view.send
      ? "Its output and traceback come when the kernel is free."
      : "Its output was left out, to keep this file small.";
    return [
      h(
        "div",
        { class: "lt-line" },
        h("strong", {}, `Trial ${row.trial}: ${row.status}`),
        h("span", { class: "lt-gap" }),
        detail && h("button", { type: "button", onclick: copy }, "Copy trial as code"),
        h("button", { type: "button", onclick: () => view.select(row.trial) }, "Close"),
      ),
      code,
      ...(detail ? [] : [h("p", {}, `${row.remark} ${missing}`)]),
      ...part("Error", detail?.error),
      ...part("Leak", detail?.leak),
      ...part("Repeats", detail?.repeats),
      ...part("Attempts", detail?.attempts),
      ...part("Left over, and ended", detail?.leftovers),
      ...part("Output", detail && (detail.output || "(none)")),
      ...(detail?.displays ?? []).map(drawDisplay),
    ];
  });
}
