// Starts Swagger UI, in the site's theme and with the visitor's session.

import { onThemeChange } from "./shared.js";

function followTheme() {
  const { classList, dataset } = document.documentElement;
  const dark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  classList.toggle("dark-mode", dark);
}
followTheme();
onThemeChange(followTheme);

/** Its own filter looks only at the sections' names. */
function opsFilter(sections, phrase) {
  const words = phrase.toLowerCase().split(/\s+/);
  const matches = (name) => (each) => {
    const text = [name, each.get("method"), each.get("path"), each.getIn(["operation", "summary"])].join(" ");
    return words.every((word) => text.toLowerCase().includes(word));
  };
  return sections
    .map((section, name) => section.update("operations", (all) => all.filter(matches(name))))
    .filter((section) => section.get("operations").size);
}

function requestInterceptor(request) {
  request.headers["X-CSRF-Token"] = document.querySelector("meta[name=csrf]").content;
  return request;
}

const labelled = (Filter, system) => (props) =>
  system.React.createElement("label", { className: "search" }, "Search", system.React.createElement(Filter, props));

SwaggerUIBundle({
  url: "/openapi.json",
  dom_id: "#reference",
  deepLinking: true,
  filter: true,
  plugins: [() => ({ fn: { opsFilter }, wrapComponents: { FilterContainer: labelled } })],
  defaultModelExpandDepth: 2,
  defaultModelsExpandDepth: 0, // the list of all types is slow to draw
  validatorUrl: null, // or it would send the description's address to a public service
  requestInterceptor,
  showMutatedRequest: false, // keeps the session's CSRF token out of the command that it shows
});
