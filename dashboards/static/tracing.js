// Starts, uploads, corrects and deletes traces, and follows their progress.

import { call, showProblem } from "./shared.js";

const POLL_S = 0.4;
const RETRY_MS = 2000;

/** `send` gets the form's fields and its data, and gives the response that holds the trace. */
function onSubmit(id, send, next = (trace) => location.assign(`/traces/${trace.id}`)) {
  document.getElementById(id)?.addEventListener("submit", async (event) => {
    event.preventDefault();
    const button = event.target.querySelector("button");
    button.disabled = true;
    showProblem(null);
    try {
      next(await (await send(Object.fromEntries(new FormData(event.target)), event.target.dataset)).json());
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

/** Like `fetch`, which cannot tell how much of the file has been sent. */
function sendWithProgress(path, { method, headers, body: file }) {
  const [label, request] = [document.getElementById("sending"), new XMLHttpRequest()];
  const show = (share) => {
    label.querySelector("progress").value = share;
    label.querySelector("span").textContent = `Sending ${file.name}: ${Math.floor(100 * share)}%`;
  };
  show(0);
  label.hidden = false;
  request.open(method, path);
  for (const header of Object.entries(headers)) request.setRequestHeader(...header);
  request.upload.onprogress = ({ loaded, total }) => show(loaded / total);
  request.onloadend = () => (label.hidden = request.status !== 202);
  return new Promise((resolve, reject) => {
    request.onload = () => resolve(new Response(request.response, { status: request.status }));
    request.onerror = reject;
    request.send(file);
  });
}

onSubmit("upload", ({ file, workflow }, { mostBytes, limit }) => {
  if (file.size > mostBytes) throw new Error(`the file is larger than the limit of ${limit}: gzip it, or record less`);
  return call(`/api/v1/traces/upload?${new URLSearchParams({ workflow, name: file.name })}`, file, "POST", sendWithProgress);
});

onSubmit(
  "correct",
  (fields, { trace }) => call(`/api/v1/traces/${trace}`, JSON.stringify(fields), "PATCH"),
  () => location.reload(),
);

onSubmit(
  "delete",
  (_, { trace }) => call(`/api/v1/traces/${trace}`, "{}", "DELETE"),
  () => location.replace("/traces"),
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
