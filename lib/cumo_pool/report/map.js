// The segments at the peak, laid end to end at one scale and wrapped like text.

const ROWS = 8;
const ROW_HEIGHT = 20;
const ROW_GAP = 4;
const GARBAGE_OPACITY = 0.35;

const rankOfSite = new Map(lines.map((line, rank) => [line.site, rank]));
let mappedBytes = 0;
const segments = data.map.segments.map(([size, spans]) => {
  const start = mappedBytes;
  mappedBytes += size;
  return {
    start,
    size,
    used: spans.reduce((sum, span) => sum + span[2], 0),
    spans: spans.map(([offset, size, used, blocks, stack, garbage]) => (
      { start: start + offset, size, used, blocks, garbage, rank: rankOfSite.get(data.sites?.[stack]) ?? -1 }
    )),
  };
});
const rowBytes = mappedBytes / ROWS;

function drawMap() {
  const canvas = byId("map");
  const width = canvas.clientWidth;
  const height = ROWS * (ROW_HEIGHT + ROW_GAP) - ROW_GAP;
  canvas.style.height = `${height}px`;
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  const scale = width / rowBytes;
  const colours = new Map();

  const fill = (start, size, name, opacity = 1) => {
    if (!colours.has(name)) colours.set(name, colour(name));
    context.fillStyle = colours.get(name);
    context.globalAlpha = opacity;
    for (let row = Math.floor(start / rowBytes); row < ROWS && row * rowBytes < start + size; row++) {
      context.fillRect((start - row * rowBytes) * scale, row * (ROW_HEIGHT + ROW_GAP), size * scale, ROW_HEIGHT);
    }
  };

  fill(0, mappedBytes, "free");
  for (const span of segments.flatMap((segment) => segment.spans)) {
    const opacity = (span.used / span.size) * (span.garbage ? GARBAGE_OPACITY : 1);
    fill(span.start, span.size, lines.length > 0 ? lineColour(span.rank) : "used", opacity);
    if (span.size * scale > 5) fill(span.start, 1 / scale, "card", 0.55);
  }
  for (const segment of segments.slice(1)) fill(segment.start, Math.min(2 / scale, segment.size / 3), "text");
}

function describeSpot({ offsetX, offsetY }) {
  const at = (Math.floor(offsetY / (ROW_HEIGHT + ROW_GAP)) + offsetX / byId("map").clientWidth) * rowBytes;
  const holds = ({ start, size }) => start <= at && at < start + size;
  const segment = segments.find(holds);
  if (!segment) return;

  const span = segment.spans.find(holds);
  const parts = [span ? `${count(span.blocks, "block")}, ${bytes(span.used)}` : "Free"];
  if (span?.rank >= 0) parts.push(`${span.blocks > 1 ? "the largest " : ""}from ${lines[span.rank].location}`);
  if (span?.garbage) parts.push("garbage");
  parts.push(`in a segment of ${bytes(segment.size)} that is ${Math.round((100 * segment.used) / segment.size)}% used`);
  byId("map-readout").replaceChildren(parts.join(" · "));
}

function showMapKey() {
  const entries = lines.slice(0, COLOURED_LINES).map((line, rank) => [swatch(lineColour(rank)), ...breakable(line.location)]);
  if (lines.length > COLOURED_LINES) entries.push([swatch("line-other"), "other lines"]);
  entries.push(lines.length > 0 ? [swatch("line-other", GARBAGE_OPACITY), "pale: garbage"] : [swatch("used"), "used"]);
  entries.push([swatch("free"), "free"]);
  byId("map-key").append(...entries.map((entry) => element("li", "", ...entry)));
}

if (segments.length === 0) {
  byId("map-section").hidden = true;
} else {
  const { omitted_segments: omitted, omitted_bytes: omittedBytes } = data.map;
  byId("map-caption").append(
    `${count(segments.length, "segment")}, ${bytes(mappedBytes)} in all, end to end with a bar between them. `,
    `A row is ${bytes(rowBytes)}.`,
    omitted > 0 ? ` Not drawn: ${count(omitted, "smaller segment")}, ${bytes(omittedBytes)} in all.` : "",
  );
  byId("map-readout").append("Point at a block to see what it is.");
  byId("map").addEventListener("mousemove", describeSpot);
  showMapKey();
  keepDrawn(byId("map"), drawMap);
}
