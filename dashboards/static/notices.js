// Sets and removes owners' exemptions.

import { call, showProblem } from "./shared.js";

const change = (...request) => call(...request).then(() => location.reload(), showProblem);

document.getElementById("exempt")?.addEventListener("submit", (event) => {
  event.preventDefault();
  const { kind, name, ...rest } = Object.fromEntries(new FormData(event.target));
  change("/api/v1/exemptions", JSON.stringify({ [kind]: name.trim(), ...rest }));
});

for (const button of document.querySelectorAll("[data-remove]")) {
  button.addEventListener("click", () => change(`/api/v1/exemptions/${button.dataset.remove}`, "{}", "DELETE"));
}
