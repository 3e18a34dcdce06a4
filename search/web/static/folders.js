// The dialog that adds and forgets folders, and lists the files that were skipped.

import { apiUrl, getJson, request } from "./api.js";
import { $, icon, make } from "./dom.js";
import * as library from "./library.js";
import { counted, fileName } from "./text.js";

const SKIPPED_SHOWN = 200;
let browsing = null;
let drawn = ""; // what is on the page, as JSON

/** Only after a change, or a button would lose the focus. */
function draw() {
  const { folders, skipped } = library.status;
  const wanted = JSON.stringify([folders, skipped]);
  if (wanted === drawn) return;
  drawn = wanted;
  $("folders").replaceChildren(...folders.map(makeFolderRow));
  $("skipped-heading").hidden = !skipped.length;
  $("skipped-heading").textContent = `${counted(skipped.length, "file")} skipped, or read in part`;
  const rows = skipped.slice(0, SKIPPED_SHOWN).map(({ path, reason }) => make("li", {}, makeEntry(path, reason)));
  if (skipped.length > rows.length) rows.push(make("li", {}, "“mamba-vmr status --json” lists the others."));
  $("skipped").replaceChildren(...rows);
}

const makeEntry = (path, note) => make("div", {}, make("b", {}, path), make("small", {}, note));

function makeFolderRow(folder) {
  const title = "Stop searching this folder. Its files stay as they are.";
  const forgetButton = make("button", { class: "bare", title }, "Forget");
  forgetButton.addEventListener("click", () => {
    const isConfirmed = forgetButton.classList.contains("error");
    if (isConfirmed) return changeFolders(apiUrl("folders", { path: folder.path }), { method: "DELETE" });
    forgetButton.classList.add("error");
    forgetButton.textContent = "Really forget?";
  });
  const offlineBadge = folder.offline && make("span", { class: "badge warn" }, "offline");
  return make("li", {}, makeEntry(folder.path, library.sizeText(folder)), offlineBadge, forgetButton);
}

async function changeFolders(url, options) {
  try {
    await request(url, options);
    $("path-error").textContent = "";
  } catch (error) {
    $("path-error").textContent = error.message;
  }
  await library.poll();
}

/** Lists the folders in `path`, and returns its full form, if it is a folder. */
async function listSubfolders(path) {
  browsing?.abort();
  browsing = new AbortController();
  const { signal } = browsing;
  const listing = await getJson(apiUrl("folders", { path }), { signal }).catch(() => null);
  if (signal.aborted) return undefined;
  $("subfolders").replaceChildren(...(listing?.folders ?? []).map(makeSubfolderRow));
  return listing?.path;
}

function makeSubfolderRow(path) {
  const onclick = () => {
    goTo(path);
    $("path").focus();
  };
  return make("li", {}, make("button", { class: "bare", onclick }, icon("folder"), make("span", {}, fileName(path))));
}

async function goTo(path) {
  const fullPath = await listSubfolders(path);
  if (fullPath) $("path").value = fullPath;
}

function open() {
  $("library").showModal();
  goTo($("path").value || "~");
  library.poll();
}

library.changes.addEventListener("status", draw);
for (const id of ["show-library", "first-folder", "indexing"]) $(id).addEventListener("click", open);
$("path").addEventListener("input", () => listSubfolders($("path").value));
$("parent").addEventListener("click", () => goTo(`${$("path").value}/..`));
$("add-folder").addEventListener("submit", (event) => {
  event.preventDefault();
  changeFolders(apiUrl("folders"), { json: { path: $("path").value.trim() } });
});
