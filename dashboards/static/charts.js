// Draws each figure that the server put in the page, once it is near the window.

import { colour, onThemeChange } from "./shared.js";

const CONFIG = { displayModeBar: false, responsive: true, showTips: false };

// The policy refuses style attributes, which Plotly sets in a few places, but allows the same through the object model.
SVGElement.prototype.setAttribute = function (name, value) {
  if (name === "style") this.style.cssText = value;
  else Element.prototype.setAttribute.call(this, name, value);
};

const plotly = new Promise((resolve) => {
  const script = Object.assign(document.createElement("script"), { onload: () => resolve(window.Plotly) });
  script.src = new URL("plotly.js", import.meta.url);
  document.head.append(script);
});

function themed(key, value) {
  if (key === "colorscale") return value.map(([stop, name]) => [stop, colour(name)]);
  return key.endsWith("color") && value.startsWith?.("--") ? colour(value) : value;
}

function template() {
  const [line, card] = [colour("--line"), colour("--card")];
  const axis = { gridcolor: line, zerolinecolor: line, automargin: true, title: { standoff: 6, font: { size: 12 } } };
  return {
    layout: {
      font: { family: "system-ui, sans-serif", size: 12, color: colour("--muted") },
      paper_bgcolor: card,
      plot_bgcolor: card,
      margin: { l: 52, r: 12, t: 8, b: 24 },
      legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
      hoverlabel: { bgcolor: card, bordercolor: line, font: { color: colour("--text") }, namelength: -1 },
      xaxis: axis,
      yaxis: { ...axis, ticklabelstandoff: 5 },
    },
  };
}

async function draw(element) {
  const Plotly = await plotly;
  const { data, layout } = JSON.parse(element.dataset.figure, themed);
  await Plotly.newPlot(element, data, { template: template(), ...layout }, CONFIG);
  element.on("plotly_click", ({ points: [{ customdata }] }) => customdata && location.assign(customdata));
  if (layout.xaxis.type === "date") element.on("plotly_relayout", narrowPeriod);
  element.dataset.drawn = "";
}

/** Dragging over a stretch of time loads it at a finer step. */
function narrowPeriod({ "xaxis.range[0]": since, "xaxis.range[1]": until }) {
  const [first, last] = [since, until].map((time) => time?.slice(0, 16));
  if (!first || !last || first === last) return;
  const address = new URL(location);
  address.searchParams.set("since", first);
  address.searchParams.set("until", last);
  location.assign(address);
}

const near = new IntersectionObserver(
  (entries) => {
    for (const { target, isIntersecting } of entries) {
      if (!isIntersecting) continue;
      near.unobserve(target);
      setTimeout(draw, 0, target); // one task each, so that the page answers in between
    }
  },
  { rootMargin: "400px" },
);

function drawAll() {
  for (const element of document.querySelectorAll("[data-figure]")) {
    const { height } = JSON.parse(element.dataset.figure);
    if (height) element.style.height = `${height}px`;
    near.observe(element);
  }
}

drawAll();
onThemeChange(drawAll);
