// The zoomable timeline. It repaints from what it holds at once, and then asks for the detail of the new stretch.

import { call, hideTip, onThemeChange, showProblem, showTip } from "./shared.js";
import { GUTTER, columnsOf, duration, layOut, paintLanes, paintRuler } from "./timeline_paint.js";

const SETTLE_MS = 60;
const SHORTEST_US = 1;
const LONGEST_TIP = 600;
const FINGER_PX = 8;

const root = document.getElementById("timeline");
const { address, marks, wanted } = JSON.parse(root.dataset.timeline);
const [ruler, canvas] = root.querySelectorAll("canvas");
const scroller = root.querySelector(".lanes");
const picked = document.getElementById("picked");

let whole, detail, layout, range; // `whole` and `detail` are views, as the API gives them
let frame, settling, blamed, pressedAt, latest = 0;

const plotWidth = () => Math.max(1, canvas.clientWidth - GUTTER);
const length = () => range.end - range.start;
const timeAt = (offsetX) => range.start + (length() * (offsetX - GUTTER)) / plotWidth();

/** The view, or nothing if it failed or a later request has overtaken it. */
async function load(stretch = {}) {
  const ticket = ++latest;
  const query = new URLSearchParams({ width: plotWidth(), ...stretch });
  const view = await call(`${address}?${query}`).then((response) => response.json(), showProblem);
  return ticket === latest ? view : undefined;
}

async function open() {
  const view = await load();
  if (!view) return;
  [whole, detail, layout] = [view, view, layOut(view)];
  canvas.parentElement.style.height = `${layout.height}px`;
  canvas.style.height = `${scroller.clientHeight}px`;
  show(-Infinity, Infinity);
  if (marks.some(({ number }) => number === wanted)) showFinding(wanted);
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

async function refine(beforePainting) {
  const isWhole = length() >= whole.end_us - whole.start_us;
  const view = isWhole ? (latest++, whole) : await load({ start_us: range.start, end_us: range.end });
  if (!view) return;
  detail = view;
  beforePainting?.();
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
  ruler.style.width = `${canvas.clientWidth}px`;
  paintRuler(ruler, range, marks);
  paintLanes(canvas, range, layout.rows, scroller.scrollTop, layers(), marks, blamed);
}

const repaint = () => (frame ??= requestAnimationFrame(paint));
const pan = (us) => show(range.start + us, length());

function zoom(factor, at = range.start + length() / 2) {
  const span = Math.max(length() * factor, SHORTEST_US);
  show(factor === Infinity ? 0 : at - ((at - range.start) * span) / length(), span);
}

/** The lane in which what the finding blames takes longest, or else its GPU's busiest. */
function blamedRow({ blame, device, start, end }) {
  const isBlamed = detail.labels.map(({ name }) =>
    blame === "the DataLoader" ? name.includes("dataloader.py(") : [" in ", " from "].some((joint) => (blame + joint).startsWith(name + joint)),
  );
  const scored = layout.rows.filter((row) => row.kind === "lane").map((row) => {
    const lane = columnsOf(detail, row);
    const within = lane.start_us.map((since, at) => Math.max(0, Math.min(end, lane.end_us[at]) - Math.max(start, since)));
    const total = (counts) => within.reduce((sum, us, at) => sum + (counts(at) ? us : 0), 0);
    const score = [total((at) => isBlamed[lane.label[at]]), lane.device === device, total(() => true)];
    return { row, score };
  });
  const better = (a, b) => a.score.map((value, at) => b.score[at] - value).find(Boolean) ?? 0;
  return scored.sort(better)[0]?.row;
}

async function showFinding(number) {
  const mark = marks.find((each) => each.number === number);
  const margin = (mark.end - mark.start) / 4;
  show(mark.start - margin, mark.end - mark.start + 2 * margin);
  clearTimeout(settling);
  canvas.focus({ preventScroll: true });
  await refine(() => {
    blamed = blamedRow(mark);
    if (!blamed) return;
    // The GPU's lanes come first, and stay in view if there is room for both.
    const below = blamed.top + blamed.height - scroller.clientHeight;
    scroller.scrollTop = below > 0 ? below + scroller.clientHeight / 3 : 0;
    root.scrollIntoView({ block: "nearest" });
    const top = canvas.getBoundingClientRect().top + blamed.top - scroller.scrollTop;
    if (top < innerHeight / 8 || top + blamed.height > innerHeight) scrollBy(0, top - innerHeight / 2);
  });
}

/** What is under the pointer: a `name`, with `facts` if it is an event. */
function describe({ offsetX, offsetY, pointerType }) {
  const row = layout.rows.findLast(({ top }) => top <= offsetY + scroller.scrollTop);
  if (!row || row.kind === "heading") return null;
  if (offsetX < GUTTER) return { name: row.name };
  const [columns, time] = [columnsOf(detail, row), timeAt(offsetX)];
  const slack = ((pointerType === "touch" ? FINGER_PX : 1) * length()) / plotWidth();
  const near = (us) => columns.start_us.findLastIndex((start, at) => start <= time + us && columns.end_us[at] >= time - us);
  const at = near(0) < 0 ? near(slack) : near(0);
  if (at < 0) return null;
  if (row.kind === "counter") return { name: `${row.name}: ${columns.value[at]}` };
  const { name, full_name, kind } = detail.labels[columns.label[at]];
  const when = `${duration(columns.end_us[at] - columns.start_us[at])}, from ${duration(columns.start_us[at], 6)}`;
  const count = columns.count[at];
  const facts = count > 1 ? `the longest of ${count.toLocaleString()} events, which together span ${when}` : `${kind}, ${when}`;
  return { name: full_name ?? name, facts };
}

function tipOf({ name, facts }) {
  return [name.length > LONGEST_TIP ? `${name.slice(0, LONGEST_TIP)}…` : name, facts].filter(Boolean).join("\n");
}

/** Input means nothing until the first view has arrived. */
function on(element, type, handle) {
  element.addEventListener(type, (event) => range && handle(event), { passive: false });
}

on(canvas, "pointerdown", ({ pointerId, clientX }) => {
  canvas.setPointerCapture(pointerId);
  pressedAt = clientX;
});
on(canvas, "click", (event) => {
  const found = Math.abs(event.clientX - pressedAt) <= FINGER_PX && describe(event);
  if (!found?.facts) return;
  picked.querySelector("code").textContent = found.name;
  picked.querySelector("small").textContent = found.facts;
  picked.hidden = false;
  if (event.pointerType === "touch") picked.scrollIntoView({ block: "nearest" }); // a finger has no tooltip
});
on(canvas, "pointermove", (event) => {
  if (event.buttons) pan((-event.movementX * length()) / plotWidth());
  const found = !event.buttons && describe(event);
  if (found) showTip(tipOf(found), { left: event.clientX + 12, top: event.clientY, bottom: event.clientY + 8 });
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
  const { finding, elsewhere } = button.dataset;
  on(button, "click", () => (elsewhere ? location.assign(elsewhere) : showFinding(Number(finding))));
}
// The whole page speaks of one process, so choosing another loads it anew.
root.querySelector("select").addEventListener("change", ({ target }) => location.assign(target.value));
scroller.addEventListener("scroll", repaint);
new ResizeObserver(repaint).observe(scroller);
onThemeChange(repaint);
open();
