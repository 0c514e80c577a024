// Runs on every page: explanations, menus, the theme switch and charts.

import { hideTip, showTip, themeChanged } from "./shared.js";

for (const element of document.querySelectorAll("[data-help]")) element.ariaDescription = element.dataset.help;

function explain({ target }) {
  const element = target.closest?.("[data-help]");
  if (element) showTip(element.dataset.help, element.getBoundingClientRect());
  else hideTip();
}
addEventListener("pointerover", explain);
addEventListener("focusin", explain);
addEventListener("click", (event) => event.target.closest?.("[data-help]") && explain(event)); // a tap
addEventListener("wheel", hideTip, { passive: true });

function closeMenus(except) {
  for (const menu of document.querySelectorAll(".menu[open]")) menu.open = menu.contains(except);
}
addEventListener("click", ({ target }) => closeMenus(target));
addEventListener("keydown", ({ key }) => {
  if (key !== "Escape") return;
  document.activeElement.closest(".menu")?.querySelector("summary").focus();
  closeMenus(null);
  hideTip();
});

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.addEventListener("change", themeChanged);
document.getElementById("theme").addEventListener("click", () => {
  const { dataset } = document.documentElement;
  const dark = dataset.theme ? dataset.theme === "dark" : prefersDark.matches;
  dataset.theme = dark ? "light" : "dark";
  document.cookie = `warpwatch_theme=${dataset.theme}; path=/; max-age=31536000; samesite=lax`;
  themeChanged();
});

if (document.querySelector("[data-figure]")) import("./charts.js");
