// The search form's filters, and their parameters in the address.

import * as address from "./address.js";
import { apiUrl, getJson } from "./api.js";
import { $, make, showText } from "./dom.js";
import * as tracks from "./tracks.js";

const TEXT_FIELDS = ["q", "folder", "after", "before", "exclude"];
const TYPING_MS = 500;
const fields = $("form").elements;
let typingTimer;
let suggesting;

/** How each filter that can empty a result is named to the user. */
const DESCRIPTIONS = {
  in: (value) => `Look in: ${value.split(",").map((name) => tracks.named(name).title).join(", ")}`,
  folder: (value) => `Folder: ${value}`,
  after: (value) => `Recorded from: ${value}`,
  before: (value) => `Before: ${value}`,
  exclude: (value) => `Leave out: ${value}`,
  all: () => "Every occurrence",
};

/** It sends `change` when the user has changed a filter. */
export const changes = new EventTarget();
export const activeIn = (parameters) => Object.keys(DESCRIPTIONS).filter((name) => parameters.has(name));
export const describe = (name, parameters) => DESCRIPTIONS[name](parameters.get(name));

export function toParameters() {
  clearTimeout(typingTimer);
  const parameters = new URLSearchParams();
  for (const name of TEXT_FIELDS) {
    const value = fields[name].value.trim();
    if (value) parameters.set(name, value);
  }
  const chosen = trackBoxes().filter((box) => box.checked);
  const isNarrowed = chosen.length > 0 && chosen.length < trackBoxes().length;
  if (isNarrowed) parameters.set("in", chosen.map((box) => box.value).join(","));
  if (fields.all.checked) parameters.set("all", true);
  showCount(parameters);
  return parameters;
}

/** Never call it while the user types: setting a date's field would restart what is being typed in it. */
export function fillForm(parameters) {
  for (const name of TEXT_FIELDS) fields[name].value = parameters.get(name) ?? "";
  fields.all.checked = parameters.get("all") === "true";
  fillTrackBoxes(parameters);
  showCount(parameters);
}

/** The library's folders that `name` may mean. */
export const foldersNamed = (name, signal) => getJson(apiUrl("folders/indexed", { name }), { signal });

export function show(isShown) {
  $("filters").hidden = !isShown;
  $("show-filters").setAttribute("aria-expanded", isShown);
}

const trackBoxes = () => [...$("tracks").querySelectorAll("input")];

function fillTrackBoxes(parameters) {
  const chosen = parameters.get("in")?.split(",");
  for (const box of trackBoxes()) box.checked = !chosen || chosen.includes(box.value);
}

function showCount(parameters) {
  showText($("show-filters").querySelector(".count"), activeIn(parameters).length);
}

function announce() {
  changes.dispatchEvent(new Event("change"));
}

async function suggestFolders() {
  suggesting?.abort();
  suggesting = new AbortController();
  const folders = await foldersNamed(fields.folder.value.trim(), suggesting.signal).catch(() => null);
  if (folders) $("known-folders").replaceChildren(...folders.map((value) => make("option", { value })));
}

tracks.loaded.then(() => {
  for (const { name, title } of tracks.all) {
    const box = make("input", { form: "form", type: "checkbox", name: "in", value: name });
    $("tracks").append(make("label", { class: "toggle" }, box, tracks.iconOf(name), title));
  }
  fillTrackBoxes(address.read());
});

$("filters").addEventListener("change", ({ target }) => {
  clearTimeout(typingTimer);
  // A date changes with each digit that is typed, and passes through dates that nobody meant.
  if (target.type === "date") typingTimer = setTimeout(announce, TYPING_MS);
  else announce();
});
$("show-filters").addEventListener("click", () => show($("filters").hidden));
$("clear-filters").addEventListener("click", () => {
  fillForm(new URLSearchParams({ q: fields.q.value }));
  announce();
});
fields.folder.addEventListener("focus", suggestFolders);
fields.folder.addEventListener("input", suggestFolders);
