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

function replace(old, fresh) {
  const focused = [...old.querySelectorAll("a, [tabindex]")].indexOf(document.activeElement);
  const scrolled = [...old.querySelectorAll(".scroll")].map((table) => table.scrollLeft);
  old.replaceWith(fresh);
  fresh.querySelectorAll("a, [tabindex]")[focused]?.focus({ preventScroll: true });
  fresh.querySelectorAll(".scroll").forEach((table, place) => (table.scrollLeft = scrolled[place] ?? 0));
  for (const element of fresh.querySelectorAll("[data-help]")) element.ariaDescription = element.dataset.help;
}

async function refresh() {
  if (document.hidden) return;
  const page = await fetchPage();
  notice.hidden = Boolean(page?.getElementById("hosts"));
  if (notice.hidden) {
    for (const id of ["hosts", "total"]) replace(document.getElementById(id), page.getElementById(id));
    return;
  }
  notice.textContent = "This list is out of date: the server does not answer, or the session has ended. Reload the page.";
  for (const age of document.querySelectorAll("[data-moment]")) age.textContent = age.dataset.moment;
}

setInterval(refresh, EVERY_MS);
document.addEventListener("visibilitychange", refresh);
