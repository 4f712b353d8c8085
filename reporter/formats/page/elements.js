// This file has the data and the helpers that all parts of the page share. The build joins the
// scripts into one, with this one first. Text from the report only ever becomes a text node, so it
// cannot inject markup.
const data = JSON.parse(document.getElementById("data").textContent);

// Sets the node's attributes and appends its children. An attribute whose value is a function
// becomes an event listener, and an empty or false child is skipped.
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else node.setAttribute(name, value);
  }
  for (const child of children.flat(2)) if (child) node.append(child);
  return node;
}

const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const SITE_COLOURS = ["#e8833a", "#3b82d6", "#3aa876", "#b565c9", "#d6b223", "#d9566b"];

const mutedText = (text) => html("span", { class: "soft" }, text);
const legendKey = (colour, text) => html("span", { class: "key", style: `--colour: ${colour}` }, text);
const card = (id, title, controls, ...body) =>
  html("section", { id }, html("div", { class: "bar" }, html("h2", {}, title), controls), body);
const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);
const percent = (part, whole) => `${(100 * part) / whole}%`;

// Formats a size as the text report does, with three digits and binary units.
function formatBytes(bytes) {
  if (bytes < 1024) return `${bytes} B`;
  let unit = 0;
  for (bytes /= 1024; bytes >= 1023.5 && unit < 5; bytes /= 1024) unit++;
  return `${bytes.toFixed(bytes < 9.995 ? 2 : bytes < 99.95 ? 1 : 0)} ${"KMGTPE"[unit]}iB`;
}

const timeUnit = (seconds) =>
  (seconds < 1 ? [1e-3, "ms"] : seconds < 120 ? [1, "s"] : seconds < 7200 ? [60, "min"] : [3600, "h"]);

function formatDuration(seconds, [length, name] = timeUnit(seconds)) {
  return `${Number((seconds / length).toPrecision(3))} ${name}`;
}

// Returns event handlers that show `text(event)` in a tooltip beside the pointer, or beside an
// element that the keyboard has reached.
function tooltip(text) {
  return {
    mousemove: (event) => showTip(text(event), event.clientX, event.clientY),
    focus(event) {
      const { left, top } = event.currentTarget.getBoundingClientRect();
      if (event.currentTarget.matches(":focus-visible")) showTip(text(event), left, top + 8);
    },
    mouseleave: hideTip,
    blur: hideTip,
  };
}

function showTip(text, x, y) {
  const box = document.getElementById("tip");
  box.textContent = text;
  box.hidden = false;
  box.style.left = "0";
  box.style.left = `${Math.max(0, Math.min(x + 14, innerWidth - box.offsetWidth - 20))}px`;
  box.style.top = `${Math.min(y + 16, innerHeight - box.offsetHeight - 4)}px`;
}

function hideTip() {
  document.getElementById("tip").hidden = true;
}
