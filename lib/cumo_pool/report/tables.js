// The heading, the headline figures, and the table of sizes.

function showHeading() {
  document.title = `${data.title} · GPU memory`;
  byId("title").append(...breakable(data.title));
  byId("subtitle").append(data.subtitle);
  byId("footer").append(`Written by cumo_pool ${data.version}. Charts by uPlot.`);
  if (data.alarm) byId("notices").append(element("p", "notice alarm", ...breakable(data.alarm)));
  for (const text of data.notices) byId("notices").append(element("p", "notice", text));
}

function showFigures() {
  const { collections, peak_live_bytes: live, peak_reserved_bytes: reserved } = data;
  const ratio = live > 0 ? `${(reserved / live).toFixed(2)}× peak live` : "";
  const figures = [
    ["Peak live", bytes(live), "as requested"],
    ["Peak reserved", bytes(reserved), data.limit_bytes ? `limit ${bytes(data.limit_bytes)}` : ratio],
    ["Allocations", count(data.allocations), `${count(data.driver_allocations)} from the driver`],
    collections
      ? ["Collections by the pool", count(collections.minor + collections.major), `${duration(collections.seconds)} in all`]
      : ["Never freed", bytes(data.end_live_bytes), count(data.end_live_blocks, "block")],
  ];
  for (const [name, figure, detail] of figures) {
    byId("figures").append(
      element("div", "", element("dt", "", name), element("dd", "figure", figure), element("dd", "", detail)),
    );
  }
}

function showSizes() {
  const most = (column) => Math.max(1, ...data.sizes.map((row) => row[column]));
  const cell = (share, text) => {
    const bar = element("span", "bar");
    bar.style.setProperty("--share", share);
    return element("td", "", bar, text);
  };
  for (const [log2, [requests, total]] of data.sizes.entries()) {
    if (requests === 0) continue;
    const name = element("th", "", bytes(2 ** log2));
    name.scope = "row";
    byId("sizes").tBodies[0].append(
      element("tr", "", name, cell(requests / most(0), count(requests)), cell(total / most(1), bytes(total))),
    );
  }
}

showHeading();
showFigures();
showSizes();
for (const part of ["timeline", "map", "sizes"]) byId(`${part}-section`).hidden = data.timeline.length === 0;
