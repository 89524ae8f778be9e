// Used and reserved bytes, against time or against the count of events. A sample is
// [event, microseconds, used, reserved], and a collection's mark is [event, microseconds, major].

const samples = [[0, 0, ...(data.start ?? [0, 0])], ...data.timeline];
const AXES = {
  time: { label: "Time", of: (sample) => sample[1] / 1e6, format: duration },
  events: { label: "Event", of: (sample) => sample[0], format: (value) => count(value) },
};
const WHOLE_STEPS = Array.from({ length: 15 }, (_, power) => [1, 2, 5].map((step) => step * 10 ** power)).flat();

const hasClock = samples.at(-1)[1] > 0;
let axis = hasClock ? AXES.time : AXES.events;
let chart = null;

// Ticks along the top edge, one for each collection, and a dashed line at the limit.
function drawMarks({ ctx, bbox, valToPos }) {
  const pixel = uPlot.pxRatio;
  const colours = [colour("minor"), colour("major")];
  ctx.save();
  ctx.beginPath();
  ctx.rect(bbox.left, bbox.top, bbox.width + pixel, bbox.height);
  ctx.clip();
  for (const mark of data.collections?.marks ?? []) {
    ctx.fillStyle = colours[Number(mark[2])];
    ctx.fillRect(Math.round(valToPos(axis.of(mark), "x", true)), bbox.top, pixel, (mark[2] ? 14 : 8) * pixel);
  }
  if (data.limit_bytes) {
    const y = valToPos(data.limit_bytes, "y", true);
    ctx.strokeStyle = colour("alarm");
    ctx.lineWidth = pixel;
    ctx.setLineDash([6 * pixel, 4 * pixel]);
    ctx.strokeRect(bbox.left - pixel, y, bbox.width + 4 * pixel, 2 * bbox.height);
  }
  ctx.restore();
}

// A limit far above the data would flatten it, so such a limit stays off the chart.
function showsLimit() {
  return data.limit_bytes && data.limit_bytes <= 2 * data.peak_reserved_bytes;
}

function drawTimeline() {
  const container = byId("timeline");
  const series = (label, name, alpha) => ({
    label,
    stroke: colour(name),
    fill: colour(name) + alpha,
    width: 1.25,
    paths: uPlot.paths.stepped({ align: 1 }),
    points: { show: false },
    value: (_, value) => (value === null ? "–" : bytes(value)),
  });
  chart?.destroy();
  chart = new uPlot(
    {
      ...chartFrame(container, axis.format, axis === AXES.events && { incrs: WHOLE_STEPS }),
      scales: {
        x: { time: false },
        y: { range: (_, __, max) => [0, 1.12 * Math.max(max ?? 0, showsLimit() ? data.limit_bytes : 1)] },
      },
      series: [
        { label: axis.label, value: (_, value) => (value === null ? "–" : axis.format(value)) },
        series("Reserved", "reserved", "22"),
        series("Used", "used", "44"),
      ],
      cursor: { y: false },
      hooks: { draw: [drawMarks] },
    },
    [samples.map(axis.of), samples.map((sample) => sample[3]), samples.map((sample) => sample[2])],
    container,
  );
  for (const button of byId("axis").children) button.setAttribute("aria-pressed", AXES[button.value] === axis);
}

if (data.timeline.length > 0) {
  byId("axis").hidden = !hasClock;
  for (const button of byId("axis").children) {
    button.addEventListener("click", () => {
      axis = AXES[button.value];
      drawTimeline();
    });
  }
  for (const kind of data.collections ? ["minor", "major"] : []) {
    byId("collections").append(element("li", "", swatch(kind), count(data.collections[kind], `${kind} collection`)));
  }
  if (showsLimit()) byId("collections").append(element("li", "", swatch("alarm"), `limit of ${bytes(data.limit_bytes)}`));
  keepDrawn(byId("timeline"), drawTimeline);
}
