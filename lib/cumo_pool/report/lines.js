// The table of lines, each of which opens to its stacks, and the list of holders.

// The rest are folded away.
const TOP_LINES = 8;

const LINE_COLUMNS = [
  ["referenced_bytes", bytes],
  ["growth_rate", (rate) => (rate > 0 ? `${bytes(rate)}/s` : "–")],
  ["garbage_bytes", bytes],
  ["peak_bytes", bytes],
  ["peak_garbage_bytes", bytes],
  ["bytes", bytes],
  ["allocations", count],
];

// Frames are indexes of data.frames, each of which is [location, label, author].
function frameItem(index, ...more) {
  const [location, label, author] = data.frames[index];
  return element("li", author, element("code", "", ...breakable(location)), " ", element("small", "", label), ...more);
}

function share(stack) {
  return `${bytes(stack.surviving_bytes)} survived, of ${bytes(stack.bytes)} in ${count(stack.allocations, "allocation")}`;
}

function lineDetails(line) {
  const parts = [];
  if (line.library_lines.length > 0) {
    const items = line.library_lines.map((part) => frameItem(part.frames[0], element("span", "share", share(part))));
    parts.push(element("h3", "", "Allocated in libraries by"), element("ul", "frames", ...items));
  }
  for (const stack of line.stacks) {
    parts.push(element("h3", "", `Stack: ${share(stack)}`), element("ol", "frames", ...stack.frames.map((index) => frameItem(index))));
  }
  if (line.omitted_stacks > 0) parts.push(element("p", "muted", `And ${count(line.omitted_stacks, "lighter stack")}.`));
  return parts;
}

function toggleStacks(button, row, line) {
  const open = button.getAttribute("aria-expanded") !== "true";
  button.setAttribute("aria-expanded", open);
  if (!open) return row.nextSibling.remove();

  const cell = element("td", "", ...lineDetails(line));
  cell.colSpan = row.cells.length;
  row.after(element("tr", "stacks", cell));
}

function lineRow(line, rank) {
  const labels = byId("lines").tHead.rows[0].cells;
  const button = element("button", "", swatch(lineColour(rank)), element("code", "", ...breakable(line.location)), " ", element("small", "", line.label));
  button.type = "button";
  button.setAttribute("aria-expanded", false);
  const name = element("th", "", button);
  name.scope = "row";
  const cells = LINE_COLUMNS.map(([column, format], index) => {
    const cell = element("td", line[column] === 0 ? "zero" : column, format(line[column]));
    cell.dataset.label = labels[index + 1].textContent;
    return cell;
  });
  const row = element("tr", "line", name, ...cells);
  row.addEventListener("click", () => toggleStacks(button, row, line));
  return row;
}

function showLines() {
  const [top, folded] = byId("lines").tBodies;
  lines.forEach((line, rank) => (rank < TOP_LINES ? top : folded).append(lineRow(line, rank)));
  const button = byId("lines-fold");
  const fold = (closed) => {
    folded.hidden = closed;
    byId("lines-more").hidden = closed || !data.omitted_lines;
    button.setAttribute("aria-expanded", !closed);
    button.replaceChildren(closed ? `Show ${count(lines.length - TOP_LINES, "more line")}` : "Show only the top lines");
  };
  fold(true);
  button.hidden = lines.length <= TOP_LINES;
  button.addEventListener("click", () => fold(!folded.hidden));
  byId("lines-more").append(`And ${count(data.omitted_lines, "more line")}.`);
}

byId("lines-section").hidden = lines.length === 0;
if (lines.length > 0) showLines();
byId("holders-section").hidden = !data.holders?.length;
for (const text of data.holders ?? []) byId("holders").append(element("li", "", element("code", "", ...breakable(text))));
