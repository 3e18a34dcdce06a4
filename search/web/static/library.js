// What the library holds and what is being indexed, and the dialog that adds and forgets folders.

import { get, request } from "./api.js";
import { $, counted, fileName, icon, make, setCount } from "./dom.js";

const TRACKS = { picture: "Picture", speech: "Speech", text: "On-screen text" };
const SKIPPED_SHOWN = 200;
let timer, browsing, drawn;

/** It sends `change` when there is more or less to search, or the server is back. `detail` marks the first news. */
export const changes = new EventTarget();
export let status = null;
export const isIndexing = () => Boolean(status?.working) || Object.values(status?.pending ?? {}).some(Boolean);

export async function poll() {
  const contents = () => JSON.stringify([status?.videos, status?.hours, status?.pending, status?.folders.length, $("trouble").hidden]);
  const [before, isFirst] = [contents(), !status && $("trouble").hidden];
  let trouble;
  try {
    status = await get("/api/status");
    trouble = status.problem;
    draw();
  } catch (error) {
    trouble = !$("sign-in").open && error.message;
  }
  Object.assign($("trouble"), { textContent: trouble || "", hidden: !trouble });
  if (contents() !== before) changes.dispatchEvent(new CustomEvent("change", { detail: isFirst }));
  clearTimeout(timer);
  if (!document.hidden) timer = setTimeout(poll, isIndexing() || trouble || $("library").open ? 1000 : 3000);
}

const hours = (value) => (value < 1 ? `${Math.max(1, Math.round(60 * value))} min` : `${value.toFixed(value < 10 ? 1 : 0)} h`);
const size = (of) => (of.videos ? `${counted(of.videos, "video")} · ${hours(of.hours)}` : "No videos yet");

function draw() {
  const { working, pending, folders, skipped } = status;
  const waiting = Math.max(...Object.values(pending));
  $("summary").textContent = status.videos ? size(status) : "Library";
  setCount($("show-library"), skipped.length);
  $("show-library").title = skipped.length ? `${counted(skipped.length, "file")} could not be read in full` : "";
  $("indexing").hidden = !isIndexing();
  $("indexing").textContent = waiting ? `Indexing · ${counted(waiting, "video")} to go` : "Indexing";
  const total = Math.max(status.videos + pending.picture, waiting);
  const bar = (label, value, note) => make("label", {}, make("span", {}, label), make("progress", { value }), make("small", {}, note));
  const bars = Object.entries(TRACKS).map(([track, label]) => bar(label, 1 - pending[track] / (total || 1), pending[track] ? `${pending[track]} to go` : "done"));
  if (working) bars.push(bar(fileName(working.path), working.share, (TRACKS[working.track] ?? working.track).toLowerCase()));
  $("progress").replaceChildren(...(isIndexing() ? bars : []));

  if (drawn === (drawn = JSON.stringify([folders, skipped]))) return; // Or a button would lose the focus.
  $("known-folders").replaceChildren(...folders.map(({ path }) => make("option", { value: path })));
  $("folders").replaceChildren(...folders.map(folderRow));
  $("skipped-heading").hidden = !skipped.length;
  $("skipped-heading").textContent = `${counted(skipped.length, "file")} skipped, or read in part`;
  const rows = skipped.slice(0, SKIPPED_SHOWN).map(({ path, reason }) => make("li", {}, make("div", {}, make("b", {}, path), make("small", {}, reason))));
  if (skipped.length > rows.length) rows.push(make("li", {}, "“mamba-vmr status --json” lists the others."));
  $("skipped").replaceChildren(...rows);
}

function folderRow(folder) {
  const forget = ({ currentTarget: button }) => {
    if (button.classList.toggle("error")) button.textContent = "Really forget?";
    else edit(`/api/folders?${new URLSearchParams({ path: folder.path })}`, { method: "DELETE" });
  };
  return make(
    "li",
    {},
    make("div", {}, make("b", {}, folder.path), make("small", {}, size(folder))),
    folder.offline && make("span", { class: "badge warn" }, "offline"),
    make("button", { class: "bare", title: "Stop searching this folder. Its files stay as they are.", onclick: forget }, "Forget"),
  );
}

async function edit(url, options) {
  $("path-error").textContent = await request(url, options).then(() => "", (error) => error.message);
  await poll();
  return !$("path-error").textContent;
}

/** Lists the folders in `path`. Unless it `isTyped`, the box is set to it. */
async function browse(path, isTyped = false) {
  browsing?.abort();
  const { signal } = (browsing = new AbortController());
  const listing = await get(`/api/folders?${new URLSearchParams({ path })}`, { signal }).catch(() => null);
  if (signal.aborted) return;
  if (listing && !isTyped) $("path").value = listing.path;
  const button = (folder) => make("button", { class: "bare", onclick: () => (browse(folder), $("path").focus()) }, icon("folder"), make("span", {}, fileName(folder)));
  $("subfolders").replaceChildren(...(listing?.folders ?? []).map((folder) => make("li", {}, button(folder))));
}

function open() {
  $("library").showModal();
  browse($("path").value || "~");
  poll();
}

for (const id of ["show-library", "first-folder", "indexing"]) $(id).addEventListener("click", open);
$("path").addEventListener("input", () => browse($("path").value, true));
$("parent").addEventListener("click", () => browse(`${$("path").value}/..`));
$("add-folder").addEventListener("submit", async (event) => {
  event.preventDefault();
  await edit("/api/folders", { json: { path: $("path").value.trim() } });
});
document.addEventListener("visibilitychange", () => document.hidden || poll());
