// Runs the search that the address describes, and says what came of it.

import * as address from "./address.js";
import { apiUrl, getJson, videoUrl } from "./api.js";
import { $, make, toast } from "./dom.js";
import * as example from "./example.js";
import * as filters from "./filters.js";
import { dropFrames } from "./frames.js";
import * as library from "./library.js";
import * as marks from "./marks.js";
import * as moments from "./moments.js";
import * as results from "./results.js";
import * as selects from "./selects.js";
import { counted, isFullPath } from "./text.js";
import * as tracks from "./tracks.js";
import * as viewer from "./viewer.js";

const FIRST_HITS = 24;
const MOST_HITS = 960;
const FOLDERS_OFFERED = 12;
const ready = tracks.loaded.then(selects.start);
let searching = null;

export function hasQuery() {
  const parameters = address.read();
  return Boolean(parameters.get("q") || parameters.get("like_video") || parameters.get("like") || address.droppedPicture());
}

export const isBusy = () => $("results").getAttribute("aria-busy") === "true";

/** The example of the current search: a `picture`, or a frame's `like_video` and `like_at`. */
export function currentExample() {
  const parameters = address.read();
  const [like_video, like_at] = [parameters.get("like_video"), parameters.get("like_at")];
  return { picture: address.droppedPicture(), like_video, like_at };
}

/** Searches for what the form says. Without a new example, the marks stay for as long as the words do. */
export function submit(newExample) {
  const { picture, like_video, like_at } = newExample ?? currentExample();
  const parameters = filters.toParameters();
  if (!newExample && parameters.get("q") === address.read().get("q")) marks.carryOver(parameters);
  if (like_video) {
    parameters.set("like_video", like_video);
    parameters.set("like_at", like_at ?? 0);
  }
  address.push(parameters, picture);
  run();
}

export function submitExample(newExample) {
  $("query").value = "";
  submit(newExample);
}

export function submitFrame(videoId, seconds) {
  submitExample({ like_video: videoId, like_at: seconds.toFixed(3) });
}

/** Starts afresh from the address, and opens the moment that it names. */
export async function run() {
  const parameters = address.read();
  viewer.hide();
  example.show(parameters, address.droppedPicture());
  document.title = [parameters.get("q"), "Mamba-VMR"].filter(Boolean).join(" · ");
  const signal = await refresh();
  if (signal.aborted) return;
  $("results").scrollTop = 0;
  if (parameters.has("hit") && !moments.current()) openFromAddress(parameters, signal);
}

/** Searches again, and leaves the player and the scroll position alone. A later search aborts the returned signal. */
export async function refresh() {
  searching?.abort();
  searching = new AbortController();
  const { signal } = searching;
  dropFrames($("results"));
  $("refresh").hidden = $("more").hidden = true;
  $("advice").replaceChildren();
  $("results").setAttribute("aria-busy", hasQuery());
  tell(hasQuery() ? progressText() : "");
  showWelcome();
  showMarks();

  let hits = [];
  try {
    await ready;
    signal.throwIfAborted();
    if (hasQuery()) hits = await searchAndTell(signal);
  } catch (error) {
    if (signal.aborted) return signal;
    tell(error.message, { isError: true });
  }
  results.show(hits, { open: viewer.open, searchLike: submitFrame });
  $("results").setAttribute("aria-busy", false);
  const asked = Number(searchParameters().get("top") ?? MOST_HITS);
  $("more").hidden = hits.length < asked || hits.length >= MOST_HITS;
  return signal;
}

export function showMore() {
  address.change({ top: Math.min(MOST_HITS, 2 * results.shownMoments().length) });
  refresh();
}

export function showWelcome() {
  const isEmpty = library.status?.folders.length === 0 && !library.status.videos;
  $("first-run").hidden = !isEmpty;
  $("tips").hidden = isEmpty || hasQuery() || !library.status;
}

function showMarks() {
  const [right, wrong] = [marks.count(marks.RIGHT), marks.count(marks.WRONG)];
  $("marked").hidden = !right && !wrong;
  $("marked").querySelector("span").textContent = `Ranked by your marks: ${right} right, ${wrong} wrong.`;
}

function searchParameters() {
  const parameters = address.read();
  parameters.delete("hit");
  parameters.delete("trim");
  if (!parameters.has("top") && !parameters.has("all")) parameters.set("top", FIRST_HITS);
  return parameters;
}

function requestHits(parameters, signal) {
  const picture = address.droppedPicture();
  const upload = picture ? { method: "POST", body: picture } : {};
  return getJson(apiUrl("search", parameters), { signal, ...upload });
}

async function searchAndTell(signal) {
  if (!(await settleFolder(signal))) return [];
  const hits = await requestHits(searchParameters(), signal);
  const good = hits.filter((hit) => !hit.weak);
  if (good.length) {
    const videos = new Set(good.map((hit) => hit.video_id)).size;
    tell(`${counted(good.length, "good match", "good matches")} in ${counted(videos, "video")}`);
  } else if (hits.length) {
    tell("Nothing matches well.");
  } else {
    await explainEmptyResult(signal);
  }
  return hits;
}

/** A folder may be typed as the cards show it. Returns whether it is clear which one is meant. */
async function settleFolder(signal) {
  const name = address.read().get("folder");
  if (!name || isFullPath(name)) return true;
  const folders = await filters.foldersNamed(name, signal);
  if (folders.length === 1) {
    address.change({ folder: folders[0] });
    $("form").elements.folder.value = folders[0];
    return true;
  }
  if (folders.length) tell(`Which folder is “${name}”?`);
  else tell(`The library has no folder “${name}”. Choose one of these.`);
  const offered = folders.length ? folders : await filters.foldersNamed("", signal);
  for (const folder of offered.slice(0, FOLDERS_OFFERED)) offerFilter(folder, "folder", folder);
  return false;
}

/** It tries the search without each filter in turn, to name the one that leaves nothing. */
async function explainEmptyResult(signal) {
  await library.poll();
  signal.throwIfAborted();
  if (!library.status?.videos) return tell("Nothing is indexed yet.");
  const parameters = searchParameters();
  const active = filters.activeIn(parameters);
  const causes = [];
  for (const name of active) {
    const without = new URLSearchParams(parameters);
    without.delete(name);
    without.set("top", 1);
    const hits = await requestHits(without, signal);
    if (hits.length) causes.push(name);
  }
  if (!active.length) return tell("Nothing was found. Try other words.");
  const named = causes.length ? causes : active;
  tell(`Nothing was found with ${named.map((name) => `“${filters.describe(name, parameters)}”`).join(" and ")}.`);
  for (const name of named) offerFilter(`Search without “${filters.describe(name, parameters)}”`, name, null);
}

/** A button that sets one filter, or removes it, and searches. */
function offerFilter(label, name, value) {
  const onclick = () => {
    const parameters = address.read();
    if (value) parameters.set(name, value);
    else parameters.delete(name);
    filters.fillForm(parameters);
    submit();
  };
  $("advice").append(make("li", {}, make("button", { onclick }, label)));
}

/** The moment need not be among the hits: it may be a select, or more may have been indexed since. */
async function openFromAddress(parameters, signal) {
  const id = parameters.get("hit");
  const trimmed = moments.parseSpan(parameters.get("trim") ?? "");
  if (trimmed) moments.adoptTrim(id, trimmed);
  const hit = results.shownMoments().find((moment) => moment.id === moments.hitIdOf(id));
  const known = selects.find(id) ?? (hit && { ...hit, id });
  if (known) return viewer.open(known, false);

  const named = moments.parseId(id);
  if (!named) return;
  try {
    const { video, duration_s } = await getJson(videoUrl(named.video_id), { signal });
    if (!moments.current()) viewer.open({ ...named, id, video, duration_s }, false);
  } catch (error) {
    if (!signal.aborted) toast(`The moment in this address cannot be opened: ${error.message}`);
  }
}

function progressText() {
  if (library.status?.ready === false) return "Loading the models…";
  return $("example").hidden ? "Searching…" : "Looking at the picture…";
}

function tell(message, { isError = false } = {}) {
  $("status").textContent = message;
  $("status").classList.toggle("error", isError);
}
