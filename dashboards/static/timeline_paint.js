// Lays out and paints the timeline's rows. Times are microseconds.

import { colour } from "./shared.js";

export const GUTTER = 110;
const HEIGHTS = { heading: 22, lane: 19, counter: 34 };
const KIND_COLOURS = {
  kernel: "--series-1",
  memcpy: "--series-2",
  memset: "--series-2",
  operator: "--series-3",
  communication: "--series-4",
  runtime: "--series-5",
};
const FONT = "11px system-ui, sans-serif";
const LETTER_WIDTH = 6.6;

/** Rows with their `top`. Every view of one trace has the same lanes in the same order. */
export function layOut({ lanes, counters }) {
  const groups = Map.groupBy(
    [
      ...lanes.map(({ group, name }, index) => ({ kind: "lane", group, name, index })),
      ...counters.map(({ device, name, value }, index) => {
        return { kind: "counter", group: `GPU ${device}`, name, index, most: Math.max(1, ...value) };
      }),
    ],
    (row) => row.group,
  );
  const rows = [...groups].flatMap(([name, members]) => [{ kind: "heading", name }, ...members]);
  let top = 0;
  for (const row of rows) {
    Object.assign(row, { top, height: HEIGHTS[row.kind] });
    top += row.height;
  }
  return { rows, height: top };
}

export const columnsOf = (view, row) => view[`${row.kind}s`][row.index];

export function duration(us, digits = 3) {
  const [size, unit] = Math.abs(us) >= 1e6 ? [1e6, "s"] : Math.abs(us) >= 1e3 ? [1e3, "ms"] : [1, "µs"];
  return `${Number((us / size).toPrecision(digits))} ${unit}`;
}

function begin(canvas, range) {
  const { clientWidth: width, clientHeight: height } = canvas;
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  Object.assign(context, { font: FONT, textBaseline: "middle" });
  const scale = (width - GUTTER) / (range.end - range.start);
  const x = (us) => Math.min(width, Math.max(GUTTER, GUTTER + (us - range.start) * scale));
  return { context, width, height, x };
}

function fill(context, name, alpha = 1) {
  Object.assign(context, { fillStyle: colour(name), globalAlpha: alpha });
}

function write(context, text, left, middle, room) {
  const letters = Math.floor(room / LETTER_WIDTH);
  context.fillText(text.length > letters ? `${text.slice(0, letters - 1)}…` : text, left, middle, room);
}

const inRange = (range) => (mark) => mark.end >= range.start && mark.start <= range.end;

export function paintRuler(canvas, range, marks) {
  const { context, width, height, x } = begin(canvas, range);
  const rough = ((range.end - range.start) * 110) / (width - GUTTER);
  const step = [1, 2, 5, 10].map((n) => n * 10 ** Math.floor(Math.log10(rough))).find((size) => size >= rough);
  for (let n = Math.ceil(range.start / step); n * step < range.end; n++) {
    fill(context, "--muted");
    const text = n ? duration(n * step, 11) : "0";
    if (x(n * step) + LETTER_WIDTH * text.length < width) context.fillText(text, x(n * step) + 4, 9);
    fill(context, "--line");
    context.fillRect(x(n * step), 0, 1, height);
  }
  let free = 0; // flags of findings that start together stand side by side
  for (const { number, start, end } of marks.filter(inRange(range)).sort((a, b) => a.start - b.start)) {
    const left = Math.max(free, Math.min(x(start), width - 18));
    free = left + 20;
    fill(context, "--idle");
    context.fillRect(x(start), height - 3, Math.max(2, x(end) - x(start)), 3);
    context.fillRect(left, height - 20, 18, 17);
    fill(context, "--card");
    context.fillText(number, left + 5, height - 11);
  }
}

/** `layers` are views, each with the stretch of time that it is to fill. The row `blamed` is marked. */
export function paintLanes(canvas, range, rows, scrolled, layers, marks, blamed) {
  const { context, width, height, x } = begin(canvas, range);
  context.translate(0, -scrolled);
  for (const row of rows.filter((row) => row.top + row.height > scrolled && row.top < scrolled + height)) {
    const middle = row.top + row.height / 2;
    if (row.kind === "heading") {
      fill(context, "--raised");
      context.fillRect(0, row.top + 1, width, row.height - 3);
      fill(context, "--text");
      write(context, row.name, 4, middle, width);
      continue;
    }
    fill(context, row === blamed ? "--idle" : "--muted");
    if (row === blamed) context.fillText("▶", 0, middle);
    write(context, row.name, 12, middle, GUTTER - 14);
    for (const layer of layers) paintSpans(context, row, layer, x);
  }
  context.translate(0, scrolled);
  for (const { start, end } of marks.filter(inRange(range))) {
    fill(context, "--idle", 0.07);
    context.fillRect(x(start), 0, x(end) - x(start), height);
    fill(context, "--idle", 0.7);
    for (const edge of [start, end]) if (edge >= range.start) context.fillRect(x(edge), 0, 1, height);
  }
}

function paintSpans(context, row, { view, start, end }, x) {
  const columns = columnsOf(view, row);
  let tone = null;
  for (let at = 0; at < columns.start_us.length && columns.start_us[at] < end; at++) {
    if (columns.end_us[at] < start) continue;
    const left = x(Math.max(start, columns.start_us[at]));
    const length = Math.max(1, x(Math.min(end, columns.end_us[at])) - left);
    const label = row.kind === "lane" && view.labels[columns.label[at]];
    const wanted = label ? (KIND_COLOURS[label.kind] ?? "--series-6") : "--series-1";
    if (wanted !== tone) context.fillStyle = colour((tone = wanted));
    if (!label) {
      context.globalAlpha = 0.6;
      context.fillRect(left, row.top + row.height - 2, length, -(row.height - 4) * Math.min(1, columns.value[at] / row.most));
      continue;
    }
    // A merged span is as pale as it is empty.
    context.globalAlpha = 0.25 + 0.75 * columns.busy[at];
    context.fillRect(left, row.top, length > 4 ? length - 1 : length, row.height - 2);
    if (length > 34 && columns.count[at] === 1) {
      fill(context, (tone = "--card"));
      write(context, label.name, left + 3, row.top + row.height / 2, length - 6);
    }
  }
}
