// Runs the search that the address describes, and ties the parts of the page together.

import * as address from "./address.js";
import { get } from "./api.js";
import { $, counted } from "./dom.js";
import { dropFrames, showFrame } from "./frames.js";
import "./keys.js";
import * as library from "./library.js";
import * as player from "./player.js";
import * as results from "./results.js";
import * as selects from "./selects.js";
import * as tray from "./tray.js";
import * as viewer from "./viewer.js";

const PAGE = 24;
const MOST = 960;
const LIKE = ["like_video", "like_at"];
let searching = null;

const isAsked = () => ["q", "like_video"].some((name) => address.read().get(name)) || Boolean(address.droppedPicture());

/** With `keepsPlace`, the player and the scroll position stay as they are. */
async function search({ keepsPlace = false } = {}) {
  searching?.abort();
  const { signal } = (searching = new AbortController());
  const [parameters, picture] = [address.read(), address.droppedPicture()];
  const chosen = parameters.get("hit");
  if (!keepsPlace) {
    address.toForm(parameters);
    showExample(parameters, picture);
    viewer.close();
  }
  document.title = [parameters.get("q"), "Mamba-VMR"].filter(Boolean).join(" · ");
  dropFrames($("results"));
  $("refresh").hidden = $("more").hidden = true;
  showWelcome();
  let hits = [];
  if (isAsked()) {
    tell(library.status?.ready === false ? "Loading the models…" : $("example").hidden ? "Searching…" : "Looking at the picture…");
    $("results").ariaBusy = true;
    parameters.delete("hit");
    if (!parameters.has("top") && !parameters.has("all")) parameters.set("top", PAGE);
    try {
      hits = await get(`/api/search?${parameters}`, { signal, ...(picture && { method: "POST", body: picture }) });
      if (!hits.length) await library.poll();
      signal.throwIfAborted();
      tell(summary(hits));
    } catch (error) {
      if (signal.aborted) return;
      tell(error.message, true);
    }
  } else tell("");
  $("results").ariaBusy = false;
  for (const hit of hits) hit.key = `${hit.video_id}@${hit.start_s}-${hit.end_s}`;
  results.show(hits, { choose, similar });
  $("more").hidden = hits.length < (parameters.get("top") ?? MOST) || hits.length >= MOST;
  if (keepsPlace) return results.mark(chosen, false);
  $("results").scrollTop = 0;
  const hit = chosen && (hits.find(({ key }) => key === chosen) ?? selects.find(chosen) ?? hits.find((own) => holds(own, chosen)));
  if (hit) choose(hit, false);
  else tray.mark("");
}

/** More may have been indexed since the address was made, which can move a moment's start. */
function holds(hit, key) {
  const [videoId, times] = key.split("@");
  const seconds = parseFloat(times);
  return hit.video_id === videoId && hit.start_s - 2 <= seconds && seconds < hit.end_s;
}

function summary(hits) {
  const good = hits.filter((hit) => !hit.weak);
  if (good.length) return `${counted(good.length, "good match", "good matches")} in ${counted(new Set(good.map((hit) => hit.video_id)).size, "video")}`;
  if (hits.length) return "Nothing matches well.";
  return library.status?.videos ? "Nothing was found. Try other words, or fewer filters." : "Nothing is indexed yet.";
}

function tell(message, isError = false) {
  $("status").textContent = message;
  $("status").classList.toggle("error", isError);
}

function showWelcome() {
  const isEmpty = library.status?.folders.length === 0 && !library.status.videos;
  $("first-run").hidden = !isEmpty;
  $("tips").hidden = isEmpty || isAsked() || !library.status;
}

function showExample(parameters, picture) {
  const image = $("example").querySelector("img");
  if (image.dataset.own) URL.revokeObjectURL(image.dataset.own);
  image.removeAttribute("src");
  $("example").hidden = !picture && !parameters.has("like_video");
  $("query").placeholder = $("example").hidden ? "Describe a moment" : "Like this picture. Add words if you like";
  if (picture) image.src = image.dataset.own = URL.createObjectURL(picture);
  else if (parameters.has("like_video")) showFrame(image, parameters.get("like_video"), Number(parameters.get("like_at")));
}

/** Searches for what the form says. `example` has a `picture` or a frame's parameters; by default it stays. */
function submit(example) {
  const [parameters, before] = [address.fromForm(), address.read()];
  example ??= { picture: address.droppedPicture(), ...Object.fromEntries(before) };
  for (const name of LIKE) if (name in example) parameters.set(name, example[name]);
  address.write(parameters, { picture: example.picture ?? null });
  search();
}

function searchLike(example) {
  $("query").value = "";
  submit(example);
}

const similar = (videoId, seconds) => searchLike({ like_video: videoId, like_at: seconds.toFixed(3) });

function choose(hit, play = true) {
  if (hit) viewer.open(hit, play);
  else viewer.close();
  address.change("hit", hit?.key);
  results.mark(hit?.key);
  tray.mark(hit?.key ?? "");
}

$("form").addEventListener("submit", (event) => (event.preventDefault(), submit()));
$("filters").addEventListener("change", () => submit());
$("show-filters").addEventListener("click", () => {
  $("filters").hidden = !$("filters").hidden;
  $("show-filters").ariaExpanded = !$("filters").hidden;
});
$("clear-filters").addEventListener("click", () => (address.toForm(new URLSearchParams({ q: $("query").value })), submit()));
$("example").addEventListener("click", () => (submit({}), $("query").focus()));
$("similar").addEventListener("click", () => similar(viewer.current().video_id, player.now()));
$("close").addEventListener("click", () => {
  const opener = results.openers().find((own) => own.ariaCurrent === "true");
  choose(null);
  opener?.focus();
});
$("refresh").addEventListener("click", () => search({ keepsPlace: true }));
$("more").addEventListener("click", () => {
  address.change("top", Math.min(MOST, 2 * results.hits().length));
  search({ keepsPlace: true });
});

$("choose-picture").addEventListener("click", () => $("picture").click());
$("picture").addEventListener("change", ({ target }) => {
  searchLike({ picture: target.files[0] });
  target.value = "";
});
addEventListener("paste", ({ clipboardData: { files } }) => files.length && searchLike({ picture: files[0] }));
addEventListener("dragleave", (event) => event.relatedTarget || ($("drop").hidden = true));
for (const name of ["dragover", "drop"]) {
  addEventListener(name, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    $("drop").hidden = name === "drop";
    if (name === "drop") searchLike({ picture: event.dataTransfer.files[0] });
  });
}

// The grid never changes under someone who is reading it.
library.changes.addEventListener("change", ({ detail: isFirst }) => {
  showWelcome();
  if (isFirst || !isAsked() || $("results").ariaBusy === "true" || !$("trouble").hidden) return;
  if (results.hits().length) $("refresh").hidden = false;
  else search({ keepsPlace: true });
});
addEventListener("popstate", () => search());
tray.start(choose);
library.poll();
search();
