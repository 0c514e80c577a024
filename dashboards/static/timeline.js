// The zoomable timeline. It repaints from what it holds at once, and then asks for the detail of the new stretch.

import { call, hideTip, onThemeChange, showProblem, showTip } from "./shared.js";
import { GUTTER, columnsOf, duration, layOut, paintLanes, paintRuler } from "./timeline_paint.js";

const SETTLE_MS = 60;
const SHORTEST_US = 1;

const root = document.getElementById("timeline");
const { sources, marks } = JSON.parse(root.dataset.timeline);
const [ruler, canvas] = root.querySelectorAll("canvas");
const scroller = root.querySelector(".lanes");
const chooser = root.querySelector("select");

let source, whole, detail, layout, range; // `whole` and `detail` are views, as the API gives them
let frame, settling, latest = 0;

const plotWidth = () => Math.max(1, canvas.clientWidth - GUTTER);
const length = () => range.end - range.start;
const timeAt = (offsetX) => range.start + (length() * (offsetX - GUTTER)) / plotWidth();

/** The view, or nothing if it failed or a later request has overtaken it. */
async function load(index, stretch = {}) {
  const ticket = ++latest;
  const query = new URLSearchParams({ width: plotWidth(), ...stretch });
  const view = await call(`${sources[index]}?${query}`).then((response) => response.json(), showProblem);
  return ticket === latest ? view : undefined;
}

async function open(index) {
  clearTimeout(settling);
  chooser.value = index;
  const view = await load(index);
  if (!view) return;
  [source, whole, detail, layout] = [index, view, view, layOut(view)];
  canvas.parentElement.style.height = `${layout.height}px`;
  canvas.style.height = `${scroller.clientHeight}px`;
  show(-Infinity, Infinity);
}

function show(start, span) {
  span = Math.min(Math.max(span, SHORTEST_US), whole.end_us - whole.start_us);
  start = Math.min(Math.max(start, whole.start_us), whole.end_us - span);
  range = { start, end: start + span };
  const hidden = whole.hidden_events ? `; ${whole.hidden_events.toLocaleString()} events have no lane` : "";
  root.querySelector("output").value = `${duration(span)} from ${duration(start, 6)}${hidden}`;
  delete root.dataset.drawn;
  repaint();
  clearTimeout(settling);
  settling = setTimeout(refine, SETTLE_MS);
}

async function refine() {
  const isWhole = length() >= whole.end_us - whole.start_us;
  const view = isWhole ? (latest++, whole) : await load(source, { start_us: range.start, end_us: range.end });
  if (!view) return;
  detail = view;
  paint();
  root.dataset.drawn = "";
}

/** The latest detail where it reaches, and the overview on either side of it. */
function layers() {
  return [
    { view: whole, start: range.start, end: Math.min(range.end, detail.start_us) },
    { view: detail, start: Math.max(range.start, detail.start_us), end: Math.min(range.end, detail.end_us) },
    { view: whole, start: Math.max(range.start, detail.end_us), end: range.end },
  ].filter(({ start, end }) => start < end);
}

function paint() {
  frame = null;
  if (!range) return;
  const own = marks.filter((mark) => mark.source === source);
  ruler.style.width = `${canvas.clientWidth}px`;
  paintRuler(ruler, range, own);
  paintLanes(canvas, range, layout.rows, scroller.scrollTop, layers(), own);
}

const repaint = () => (frame ??= requestAnimationFrame(paint));
const pan = (us) => show(range.start + us, length());

function zoom(factor, at = range.start + length() / 2) {
  const span = Math.max(length() * factor, SHORTEST_US);
  show(factor === Infinity ? 0 : at - ((at - range.start) * span) / length(), span);
}

function describe({ offsetX, offsetY }) {
  const row = layout.rows.findLast(({ top }) => top <= offsetY + scroller.scrollTop);
  if (!row || row.kind === "heading") return null;
  if (offsetX < GUTTER) return row.name;
  const [columns, time, slack] = [columnsOf(detail, row), timeAt(offsetX), length() / plotWidth()];
  const at = columns.start_us.findLastIndex((start) => start <= time + slack);
  if (at < 0 || columns.end_us[at] < time - slack) return null;
  if (row.kind === "counter") return `${row.name}: ${columns.value[at]}`;
  const { name, kind } = detail.labels[columns.label[at]];
  const when = `${duration(columns.end_us[at] - columns.start_us[at])}, from ${duration(columns.start_us[at], 6)}`;
  const count = columns.count[at];
  return count > 1 ? `${count.toLocaleString()} events in ${when}\nThe longest: ${name}` : `${name}\n${kind}, ${when}`;
}

/** Input means nothing until the first view has arrived. */
function on(element, type, handle) {
  element.addEventListener(type, (event) => range && handle(event), { passive: false });
}

on(canvas, "pointerdown", ({ pointerId }) => canvas.setPointerCapture(pointerId));
on(canvas, "pointermove", (event) => {
  if (event.buttons) pan((-event.movementX * length()) / plotWidth());
  const text = !event.buttons && describe(event);
  if (text) showTip(text, { left: event.clientX + 12, top: event.clientY, bottom: event.clientY + 8 });
  else hideTip();
});
on(canvas, "dblclick", ({ offsetX }) => zoom(0.25, timeAt(offsetX)));
on(canvas, "wheel", (event) => {
  if (event.ctrlKey || event.metaKey) zoom(2 ** Math.max(-0.5, Math.min(0.5, event.deltaY / 60)), timeAt(event.offsetX));
  else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) pan((event.deltaX * length()) / plotWidth());
  else return;
  event.preventDefault();
});
on(canvas, "keydown", (event) => {
  const key = { "+": "w", "=": "w", "-": "s", ArrowLeft: "a", ArrowRight: "d" }[event.key] ?? event.key;
  const action = { w: () => zoom(0.7), s: () => zoom(1 / 0.7), a: () => pan(-length() / 8), d: () => pan(length() / 8) }[key];
  if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action();
});
for (const button of root.querySelectorAll("[data-zoom]")) on(button, "click", () => zoom(Number(button.dataset.zoom)));
for (const button of document.querySelectorAll("[data-finding]")) {
  on(button, "click", async () => {
    const mark = marks.find(({ number }) => number === Number(button.dataset.finding));
    if (mark.source !== source) await open(mark.source);
    const margin = (mark.end - mark.start) / 4;
    show(mark.start - margin, mark.end - mark.start + 2 * margin);
    root.scrollIntoView({ block: "nearest" });
    canvas.focus({ preventScroll: true });
  });
}
chooser.addEventListener("change", () => open(Number(chooser.value)));
scroller.addEventListener("scroll", repaint);
new ResizeObserver(repaint).observe(scroller);
onThemeChange(repaint);
open(Number(chooser.value));
