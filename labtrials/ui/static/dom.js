// Building elements and writing numbers. Users' text only ever becomes text nodes.

function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...children.filter((child) => child != null && child !== false));
  return element;
}

function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

// Rebuilds an element only when what it shows has changed, so that focus and selections last.
function rebuild(element, key, build) {
  const text = JSON.stringify(key);
  if (element.builtFrom !== text) element.replaceChildren(...build());
  element.builtFrom = text;
}

// plotly reads tags in its labels.
const plainLabel = (text) => String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

function formatNumber(value, digits = 4) {
  if (typeof value !== "number") return value ?? "";
  if (Number.isInteger(value)) return String(value);
  const size = Math.abs(value);
  return size < 1e-4 || size >= 1e6 ? value.toExponential(digits - 2) : String(Number(value.toPrecision(digits)));
}

function formatSize(bytes) {
  if (bytes == null) return "";
  return Math.abs(bytes) >= 1e9 ? `${Number((bytes / 1e9).toPrecision(3))} GB` : `${Math.round(bytes / 1e6)} MB`;
}

function formatTime(seconds) {
  if (seconds < 60) return `${seconds < 10 ? Number(seconds.toFixed(1)) : Math.round(seconds)} s`;
  const minutes = Math.floor(seconds / 60);
  return minutes < 60
    ? `${minutes} min ${Math.floor(seconds % 60)} s`
    : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

// As a terminal would leave it: no colour codes, and of each progress bar only its last state.
function asOnScreen(text) {
  const lines = text.replace(/\x1b\[[0-9;?]*[A-Za-z]/g, "").split(/\r*\n/);
  return lines.map((line) => line.split(/[\r\x08]+/).findLast(Boolean) ?? "").join("\n");
}
