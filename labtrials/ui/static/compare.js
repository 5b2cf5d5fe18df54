// Two trials side by side: what differs in their parameters, results and code.

function differences(title, pairs, write) {
  const [first, second] = pairs.map((each) => new Map(each));
  const names = [...new Set([...first.keys(), ...second.keys()])];
  const differing = names.filter((name) => first.get(name) !== second.get(name));
  const cells = (name) => {
    const values = [first.get(name), second.get(name)];
    const texts = values.map((value) => (value == null ? "–" : write(value)));
    return (texts[0] === texts[1] ? values : texts).map((text) => h("td", {}, String(text)));
  };
  const same = names.length - differing.length;
  return [
    names.length && h("tr", {}, h("th", { colspan: 3 }, title, same ? ` (${same} the same)` : "")),
    ...differing.map((name) => h("tr", {}, h("td", {}, name), ...cells(name))),
  ].filter(Boolean);
}

function codeBeside(own, other) {
  const theirs = new Set(other.split("\n"));
  const lines = own.trimEnd().split("\n");
  return h("pre", { tabindex: 0 }, ...lines.map((line) => h(theirs.has(line) ? "span" : "mark", {}, `${line}\n`)));
}

function comparison(details, rows) {
  const costs = rows.map((row) => [["status", row.status], ["peak", formatSize(row.peak)], ["time", formatTime(row.time)]]);
  const [first, second] = details.map((each) => each.source ?? "");
  const heads = details.map(({ trial }, at) => h("th", { class: at ? "lt-second" : "lt-first" }, `trial ${trial}`));
  const body = [
    ...differences("Parameters", details.map((each) => each.params), formatNumber),
    ...differences("Results", details.map((each) => each.results), formatNumber),
    ...differences("Run", costs.map((each, at) => [...each, ["seed", details[at].seed]]), String),
  ];
  return [
    h("table", { class: "lt-facts", "aria-label": "Differences" }, h("tr", {}, h("th"), ...heads), ...body),
    first === second
      ? h("p", { class: "lt-faint" }, "Their code is the same. Curves shows only these two.")
      : h("div", { class: "lt-pair" }, codeBeside(first, second), codeBeside(second, first)),
  ];
}
