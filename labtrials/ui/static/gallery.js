// Each trial's last figure, the best first.

function drawGallery(view, element) {
  const { gallery, rows, head } = view.store;
  element.hidden = view.tab !== "Gallery";
  if (element.hidden) return;
  const figures = (gallery?.figures ?? []).filter(([trial]) => view.store.passes(trial) && rows.has(trial));
  const captions = figures.map(([trial]) => {
    const { score, status } = rows.get(trial);
    return `${trial === head.best?.trial ? "★ " : ""}trial ${trial}: ${score == null ? status : formatNumber(score, head.digits)}`;
  });
  const note = !gallery ? "The figures come when the kernel is free." : gallery.cut && "These are the best trials'. Select any other to see its figures.";
  if (element.drawnOf !== gallery) element.builtFrom = null;
  element.drawnOf = gallery;
  rebuild(element, [captions, note], () => [
    ...figures.map(([trial, data], at) =>
      h("button", { type: "button", onclick: (event) => view.select(trial, event) }, h("span", {}, captions[at]), drawDisplay(data)),
    ),
    ...(note ? [h("p", { class: "lt-faint" }, note)] : []),
  ]);
}
