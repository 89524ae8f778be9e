// What every part of the page shares. Text from the data reaches the page only as text nodes.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const lines = data.lines ?? [];
const byId = (id) => document.getElementById(id);

// More colours than this are hard to tell apart on the map.
const COLOURED_LINES = 5;

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

// Lets a path break after each slash. Each word is a box, so that it breaks only if it fills a line alone.
function breakable(text) {
  return text.split(/(\s+)|(?<=\/)/).filter(Boolean).map((part) => (part.trim() ? element("span", "word", part) : part));
}

function colour(name) {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
}

function lineColour(rank) {
  return rank >= 0 && rank < COLOURED_LINES ? `line-${rank}` : "line-other";
}

function swatch(name, opacity = 1) {
  const node = element("span", "swatch");
  Object.assign(node.style, { background: `var(--${name})`, opacity });
  return node;
}

function count(number, noun) {
  const digits = number.toLocaleString("en-US");
  return noun ? `${digits} ${noun}${number === 1 ? "" : "s"}` : digits;
}

function bytes(number) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
  let unit = 0;
  for (; number >= 1024 && unit < units.length - 1; unit++) number /= 1024;
  return `${Number(number.toFixed(number < 10 ? 2 : 1))} ${units[unit]}`;
}

function duration(seconds) {
  return seconds > 0 && seconds < 1 ? `${Number((seconds * 1000).toPrecision(4))} ms` : `${Number(seconds.toFixed(3))} s`;
}

const BINARY_STEPS = Array.from({ length: 64 }, (_, power) => 2 ** power);

// The size and the axes of a chart of bytes.
function chartFrame(container, formatAcross, across = {}) {
  const width = container.clientWidth;
  const rule = { stroke: colour("rule"), width: 1 };
  const look = { stroke: colour("muted"), grid: rule, ticks: rule };
  return {
    width,
    height: width < 600 ? 220 : 270,
    padding: [8, 24, 0, 0],
    axes: [
      { ...look, size: 32, space: 80, values: (_, ticks) => ticks.map(formatAcross), ...across },
      { ...look, size: 68, incrs: BINARY_STEPS, values: (_, ticks) => ticks.map(bytes) },
    ],
  };
}

// Canvases keep neither their size nor their colours up to date by themselves.
function keepDrawn(container, draw) {
  let width = 0;
  const redraw = () => {
    width = container.clientWidth;
    draw();
  };
  redraw();
  addEventListener("resize", () => container.clientWidth !== width && redraw());
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
}
