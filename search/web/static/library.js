// What the library holds and what is being indexed. The server is asked every few seconds.

import { apiUrl, getJson } from "./api.js";
import { $, make, showText } from "./dom.js";
import { counted, fileName } from "./text.js";
import * as tracks from "./tracks.js";

const BUSY_POLL_MS = 1000;
const IDLE_POLL_MS = 3000;
let timer;
let contents = null; // as JSON, to tell when they change

/** It sends `status` after each answer, and `change` when there is more or less to search, or the server is back. */
export const changes = new EventTarget();
export let status = null;
export let trouble = "";

export async function poll() {
  try {
    status = await getJson(apiUrl("status"));
    trouble = status.problem ?? "";
    draw();
    changes.dispatchEvent(new Event("status"));
  } catch (error) {
    trouble = $("sign-in").open ? "" : error.message;
  }
  showText($("trouble"), trouble);

  const before = contents;
  contents = JSON.stringify([status?.videos, status?.hours, status?.pending, status?.folders.length, trouble]);
  if (before !== null && contents !== before) changes.dispatchEvent(new Event("change"));

  clearTimeout(timer);
  const isBusy = isIndexing() || trouble || $("library").open;
  if (!document.hidden) timer = setTimeout(poll, isBusy ? BUSY_POLL_MS : IDLE_POLL_MS);
}

/** Of the library, or of one of its folders. */
export function sizeText({ videos, hours }) {
  if (!videos) return "No videos yet";
  const length = hours < 1 ? `${Math.max(1, Math.round(60 * hours))} min` : `${hours.toFixed(hours < 10 ? 1 : 0)} h`;
  return `${counted(videos, "video")} · ${length}`;
}

const isIndexing = () => Boolean(status?.working) || Object.values(status?.pending ?? {}).some(Boolean);

function draw() {
  const skipped = status.skipped.length;
  $("summary").textContent = status.videos ? sizeText(status) : "Library";
  showText($("show-library").querySelector(".count"), skipped);
  $("show-library").title = skipped ? `${counted(skipped, "file")} could not be read in full` : "";
  showText($("indexing"), isIndexing() && indexingText());
  $("progress").replaceChildren(...(isIndexing() ? progressBars() : []));
}

/** It counts the track that is being worked on, since the others stand still meanwhile. */
function indexingText() {
  const { working, pending } = status;
  const name = working?.track ?? Object.keys(pending).find((track) => pending[track] > 0);
  const parts = [`Indexing ${tracks.named(name).title.toLowerCase()}`];
  if (working) parts.push(`${fileName(working.path)}, ${Math.floor(100 * working.share)}%`);
  if (pending[name]) parts.push(`${counted(pending[name], "video")} to go`);
  return parts.join(" · ");
}

function progressBars() {
  const { working, pending, videos } = status;
  const total = Math.max(1, videos + pending.picture, ...Object.values(pending));
  const bars = Object.entries(pending).map(([name, waiting]) => {
    return makeBar(tracks.named(name).title, 1 - waiting / total, waiting ? `${waiting} to go` : "done");
  });
  if (working) bars.push(makeBar(fileName(working.path), working.share, tracks.named(working.track).title));
  return bars;
}

function makeBar(label, value, note) {
  return make("label", {}, make("span", {}, label), make("progress", { value }), make("small", {}, note));
}

document.addEventListener("visibilitychange", () => {
  if (!document.hidden) poll();
});
