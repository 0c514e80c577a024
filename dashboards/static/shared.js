// What the other scripts share: theme colours, the tooltip and calls to the API.

const probe = document.body.appendChild(document.createElement("i"));
const colours = new Map();
const themeListeners = [() => colours.clear()];

/** A style sheet's variable, such as `--text`, as `rgb(...)` in the current theme. */
export function colour(name) {
  if (!colours.has(name)) {
    probe.style.color = `var(${name})`;
    colours.set(name, getComputedStyle(probe).color);
  }
  return colours.get(name);
}

export const onThemeChange = (listener) => themeListeners.push(listener);
export const themeChanged = () => themeListeners.forEach((listener) => listener());

const tip = document.getElementById("tip");

/** Shows text under a box of the window, or over it where there is no room. */
export function showTip(text, { left, top, bottom }) {
  tip.textContent = text;
  tip.hidden = false;
  const below = bottom + 8 + tip.offsetHeight < innerHeight;
  tip.style.left = `${Math.max(8, Math.min(left, innerWidth - tip.offsetWidth - 24))}px`;
  tip.style.top = `${below ? bottom + 8 : top - tip.offsetHeight - 8}px`;
}

export const hideTip = () => (tip.hidden = true);

const FOR_TERMINALS = /curl |(^|[ `])--[a-z]/; // frame.py has the same

/**
 * A successful response, or an error in the words of the server.
 * With a body, the request uses `method`. `send` stands in for `fetch`.
 */
export async function call(path, body, method = "POST", send = fetch) {
  const csrf = document.querySelector("meta[name=csrf]").content;
  const headers = { "X-CSRF-Token": csrf };
  const response = await send(path, body && { method, headers, body }).catch(() => {
    throw new Error("the server does not answer: check that it is running");
  });
  if (response.ok) {
    showProblem(null);
    return response;
  }
  if (response.status === 401) location.reload(); // which leads to the sign-in page, and back
  const problem = await response.json().catch(() => ({}));
  const words = FOR_TERMINALS.test(problem.remedy) ? problem.reason : problem.detail;
  throw new Error(words ?? `the server answered ${response.status}: reload the page`);
}

/** Shows an error at the foot of the window, until it is clicked or a call succeeds. */
export function showProblem(error) {
  const notice = document.getElementById("problem");
  if (!notice) return;
  notice.onclick = () => showProblem(null);
  notice.textContent = error ? error.message[0].toUpperCase() + error.message.slice(1) : "";
  notice.hidden = !error;
}
