// The verdict, and the surviving bytes over time, stacked by line with the likeliest leak on top.

// The chart has a point for the start, and one for each full collection.
const censusMicros = [0, ...(data.census_micros ?? [])];
const keptBy = (group) => censusMicros.map((_, index) => group.reduce((sum, line) => sum + (line.kept?.[index - 1] ?? 0), 0));

// Bottom first. Each band is a name, a colour and its bytes at each of censusMicros.
function survivalBands() {
  const bands = lines.slice(0, COLOURED_LINES).map((line, rank) => [line.location, lineColour(rank), keptBy([line])]);
  bands.push(["other lines", "line-other", keptBy(lines.slice(COLOURED_LINES))]);
  return bands.filter(([, , values]) => values.some((value) => value > 0)).reverse();
}

function drawGrowth(bands) {
  const container = byId("growth");
  let below = censusMicros.map(() => 0);
  // The highest is drawn first, and each lower one covers its share.
  const tops = bands.map(([, , values]) => (below = below.map((sum, index) => sum + values[index]))).reverse();
  const topFirst = [...bands].reverse();
  const showValues = ({ cursor: { idx } }) => {
    byId("growth-key").querySelectorAll("b").forEach((node, band) => {
      node.replaceChildren(bytes(topFirst[band][2].at(idx ?? -1)));
    });
  };
  container.chart?.destroy();
  container.chart = new uPlot(
    {
      ...chartFrame(container, duration),
      scales: { x: { time: false }, y: { range: (_, __, max) => [0, 1.08 * Math.max(max ?? 0, 1)] } },
      series: [{}, ...topFirst.map(([, name]) => ({ stroke: colour(name), fill: colour(name), points: { show: false } }))],
      legend: { show: false },
      cursor: { y: false, points: { show: false } },
      hooks: { ready: [showValues], setCursor: [showValues] },
    },
    [censusMicros.map((micros) => micros / 1e6), ...tops],
    container,
  );
}

if (data.verdict) {
  const bands = survivalBands();
  byId("growth-section").hidden = false;
  byId("verdict").append(...breakable(data.verdict));
  byId("verdict").classList.toggle("leak", lines.some((line) => line.growth_rate > 0));
  byId("growth-chart").hidden = bands.length === 0;
  for (const [name, colourName] of bands) {
    byId("growth-key").prepend(element("li", "", swatch(colourName), ...breakable(name), " ", element("b", "")));
  }
  if (bands.length > 0) keepDrawn(byId("growth"), () => drawGrowth(bands));
}
