// The current list of selects. The server keeps it, so that every tab and browser and the terminal see the same one.
//
// An edit shows at once, and waits in this tab's storage until the server has it. It outlasts a reload or a restart.

import { apiUrl, getJson } from "./api.js";
import { toast } from "./dom.js";
import { evidenceOf } from "./evidence.js";

const DEFAULT_LIST = "Selects";
const EDITS_PER_REQUEST = 20;
const RETRY_MS = 2000;
const otherTabs = new BroadcastChannel("selects");

let listName = localStorage.getItem("list") ?? DEFAULT_LIST;
let saved = null; // the server's last answer for this list
let unsaved = JSON.parse(sessionStorage.getItem("unsaved") ?? "[]"); // each has a `list` and an `edit`
let selects = []; // the saved ones, with the unsaved edits
let syncing = Promise.resolve();
let retryTimer;
let failure = "";

export const changes = new EventTarget();
export const all = () => selects;
export const find = (id) => selects.find((select) => select.id === id);
export const currentList = () => listName;
export const listNames = () => [...new Set([...(saved?.lists ?? []), listName])];
export const hasUnsaved = () => unsaved.length > 0;
/** Why the list could not be read or stored, the last time that it was tried. */
export const lastFailure = () => failure;

/** Adds a select, or replaces the one with its id. */
export const put = (moment, position) => edit({ action: "put", select: asStored(moment), position });
export const move = (id, position) => edit({ action: "move", id, position });
export const remove = (id) => edit({ action: "remove", id });

export function switchTo(name) {
  listName = name;
  localStorage.setItem("list", name);
  saved = { selects: [], lists: saved?.lists ?? [] };
  update();
  return sync();
}

export async function start() {
  await bringOverBrowserSelects();
  await sync();
}

/** Sends the unsaved edits and reads the list. One request runs at a time, so that answers come in order. */
export function sync() {
  syncing = syncing.then(async () => {
    clearTimeout(retryTimer);
    try {
      while (hasUnsaved()) await sendEdits();
      const list = listName;
      accept(list, await getJson(listUrl(list)));
      failure = "";
    } catch (error) {
      failure = error.message;
      retryTimer = setTimeout(sync, RETRY_MS);
    }
    update();
  });
  return syncing;
}

const listUrl = (list) => apiUrl("selects", { list });
const patch = (list, edits) => getJson(listUrl(list), { method: "PATCH", json: { edits } });

function asStored({ id, video_id, video, start_s, end_s, name, evidence }) {
  return { id, video_id, video, start_s, end_s, name, evidence };
}

function edit(change) {
  const isFirst = !hasUnsaved();
  setUnsaved([...unsaved, { list: listName, edit: change }]);
  update();
  if (isFirst) sync(); // Later edits go with this one, or right after it.
}

function setUnsaved(edits) {
  unsaved = edits;
  try {
    sessionStorage.setItem("unsaved", JSON.stringify(unsaved));
  } catch {
    // The storage is full. The edits are still sent.
  }
}

async function sendEdits() {
  const { list } = unsaved[0];
  const batch = unsaved.filter((entry) => entry.list === list).slice(0, EDITS_PER_REQUEST);
  try {
    accept(list, await patch(list, batch.map((entry) => entry.edit)));
    otherTabs.postMessage(list);
  } catch (error) {
    const isRefused = error.status === 400 || error.status === 413;
    if (!isRefused) throw error;
    toast(`That change to the selects was refused: ${error.message}`);
  }
  setUnsaved(unsaved.filter((entry) => !batch.includes(entry)));
}

function accept(list, answer) {
  if (list === listName) saved = answer;
}

function update() {
  selects = [...(saved?.selects ?? [])];
  // Until the server has answered once, this browser may lack the token, and shows nothing.
  for (const entry of saved ? unsaved : []) {
    if (entry.list === listName) apply(entry.edit);
  }
  changes.dispatchEvent(new Event("change"));
}

/** As the server does it. */
function apply({ action, select, id = select.id, position }) {
  const index = selects.findIndex((other) => other.id === id);
  const [existing] = index < 0 ? [] : selects.splice(index, 1);
  if (action === "put") selects.splice(position ?? (existing ? index : selects.length), 0, { ...existing, ...select });
  if (action === "move" && existing) selects.splice(position, 0, existing);
}

/** Release 0.2 kept the selects in the browser. They stay there until the server has them all. */
async function bringOverBrowserSelects() {
  try {
    const edits = JSON.parse(localStorage.getItem("selects") ?? "[]").map((old) => {
      const evidence = evidenceOf({ ...old, lines: { speech: old.subtitles, text: old.on_screen } });
      return { action: "put", select: asStored({ ...old, id: old.key, evidence }) };
    });
    while (edits.length) await patch(DEFAULT_LIST, edits.splice(0, EDITS_PER_REQUEST));
    localStorage.removeItem("selects");
  } catch (error) {
    toast(`This browser's selects could not be moved into the library yet: ${error.message}`);
  }
}

otherTabs.addEventListener("message", sync);
addEventListener("focus", () => saved && sync());
addEventListener("beforeunload", (event) => {
  if (hasUnsaved() && failure) event.preventDefault();
});
