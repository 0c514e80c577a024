// Starts a trace, or uploads one, and follows its progress.

import { call, showProblem } from "./shared.js";

const POLL_S = 0.4;
const RETRY_MS = 2000;

/** `send` gets the form's fields, and gives the response that holds the new trace. */
function onSubmit(id, send) {
  document.getElementById(id)?.addEventListener("submit", async (event) => {
    event.preventDefault();
    const button = event.target.querySelector("button");
    button.disabled = true;
    try {
      const trace = await (await send(Object.fromEntries(new FormData(event.target)))).json();
      location.assign(`/traces/${trace.id}`);
    } catch (error) {
      showProblem(error);
    }
    button.disabled = false;
  });
}

onSubmit("trace", ({ target, length, io, stacks }) => {
  const wanted = { ...JSON.parse(target), ...JSON.parse(length), io: Boolean(io), stacks: Boolean(stacks) };
  return call("/api/v1/traces", JSON.stringify(wanted));
});

onSubmit("upload", ({ file, workflow }) =>
  call(`/api/v1/traces/upload?${new URLSearchParams({ workflow: workflow.trim(), name: file.name })}`, file),
);

function show(progress, trace) {
  for (const step of progress.querySelectorAll("li")) step.ariaCurrent = step.dataset.state === trace.state ? "step" : null;
  const parts = [...trace.captures, ...trace.io];
  const states = Object.entries(Object.groupBy(parts, (part) => part.state));
  const counts = states.map(([state, some]) => `${some.length} of ${parts.length} ${state}`).join(", ");
  progress.querySelector("[role=status]").textContent = `Parts: ${counts}.`;
}

async function follow(progress) {
  try {
    const trace = await (await call(`/api/v1/traces/${progress.dataset.trace}?wait_s=${POLL_S}`)).json();
    if (["done", "failed"].includes(trace.state)) return location.reload();
    showProblem(null);
    show(progress, trace);
    setTimeout(follow, 0, progress);
  } catch (error) {
    showProblem(error);
    setTimeout(follow, RETRY_MS, progress);
  }
}

const progress = document.getElementById("progress");
if (progress) follow(progress);
