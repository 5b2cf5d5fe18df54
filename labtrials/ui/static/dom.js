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

// For what may be cut short.
function setTitledText(element, text) {
  setText(element, text);
  if (element.title !== text) element.title = text;
}

const button = (text, onclick, attributes = {}) => h("button", { type: "button", onclick, ...attributes }, text);
const gap = () => h("span", { class: "lt-gap" });

const shortened = (text, most) =>
  text.length <= most ? text : `${text.slice(0, most >> 1)}…${text.slice(text.length - ((most - 1) >> 1))}`;

// Numbers first, by size. Then text, in which 9 comes before 10.
const collator = new Intl.Collator("en", { numeric: true });
function compareCells(a, b) {
  const [first, second] = [a, b].map((each) => typeof each === "number");
  return first && second ? a - b : first || second ? second - first : collator.compare(a, b);
}

// Rebuilds an element only when what it shows has changed, so that focus and selections last.
function rebuild(element, key, build) {
  const text = JSON.stringify([key]);
  if (element.builtFrom !== text) element.replaceChildren(...build());
  element.builtFrom = text;
}

// plotly reads tags in its labels.
const plainLabel = (text) => String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

function formatNumber(value, digits = 4) {
  if (typeof value !== "number") return value ?? "";
  if (Number.isInteger(value)) return String(value);
  const size = Math.abs(value);
  return size < 1e-4 || size >= 1e6 ? Number(value.toPrecision(digits)).toExponential() : String(Number(value.toPrecision(digits)));
}

function formatSize(bytes) {
  if (bytes == null) return "";
  const [divisor, unit] = Math.abs(bytes) >= 999.5e6 ? [1e9, "GB"] : [1e6, "MB"];
  return `${Number(Math.abs(bytes) < 1e6 ? (bytes / 1e6).toFixed(1) : (bytes / divisor).toPrecision(3))} ${unit}`;
}

function formatTime(seconds) {
  if (seconds < 60) return `${seconds < 10 ? Number(seconds.toFixed(seconds < 1 ? 2 : 1)) : Math.round(seconds)} s`;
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
