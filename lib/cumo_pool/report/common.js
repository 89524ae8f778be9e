// What every part of the page shares. Text from the data reaches the page only through element().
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
