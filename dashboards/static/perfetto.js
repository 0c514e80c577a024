// Hands a trace to the Perfetto UI in the page's frame, once that answers.

import { call, showProblem } from "./shared.js";

const frame = document.querySelector("iframe");
const post = (message) => frame.contentWindow.postMessage(message, location.origin);
const loaded = () => frame.contentDocument.readyState === "complete";

const ready = new Promise((resolve) => {
  const pinging = setInterval(() => loaded() && post("PING"), 100);
  addEventListener("message", ({ source, data }) => {
    if (source === frame.contentWindow && data === "PONG") resolve(clearInterval(pinging));
  });
});

try {
  const buffer = await (await call(frame.dataset.file)).arrayBuffer();
  await ready;
  post({ perfetto: { buffer, title: frame.dataset.name, localOnly: true } });
} catch (error) {
  showProblem(error);
}
