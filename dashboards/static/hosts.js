// Keeps the Hosts page current while it is open, and says so when it cannot.

const EVERY_MS = 15_000;
const notice = document.getElementById("out-of-date");

async function fetchPage() {
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(EVERY_MS) });
    return new DOMParser().parseFromString(await response.text(), "text/html");
  } catch {
    return null;
  }
}

function show(page) {
  const inCards = (selector) => [...document.querySelectorAll(`main > .card :is(${selector})`)];
  const focused = inCards("a, [tabindex]").indexOf(document.activeElement);
  const scrolled = inCards(".scroll").map((table) => table.scrollLeft);
  for (const card of document.querySelectorAll("main > .card")) card.remove();
  notice.after(...page.querySelectorAll("main > .card"));
  document.getElementById("total").replaceWith(page.getElementById("total"));
  inCards("a, [tabindex]")[focused]?.focus({ preventScroll: true });
  inCards(".scroll").forEach((table, place) => (table.scrollLeft = scrolled[place] ?? 0));
  for (const element of inCards("[data-help]")) element.ariaDescription = element.dataset.help;
}

async function refresh() {
  if (document.hidden) return;
  const page = await fetchPage();
  notice.hidden = Boolean(page?.getElementById("hosts"));
  if (notice.hidden) return show(page);
  notice.textContent = "This list is out of date: the server does not answer, or the session has ended. Reload the page.";
  for (const age of document.querySelectorAll("[data-moment]")) age.textContent = age.dataset.moment;
}

setInterval(refresh, EVERY_MS);
document.addEventListener("visibilitychange", refresh);
