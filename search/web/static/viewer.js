// The pane of the chosen moment: its name, player, trim, evidence and transcript.

import { download, get, videoUrl } from "./api.js";
import { $, clock, fileName, make, setIcon } from "./dom.js";
import { kindLabel, linesOf, verdict } from "./evidence.js";
import * as player from "./player.js";
import * as selects from "./selects.js";
import * as trim from "./trim.js";

let moment = null;
let reading = null;
let lines = [];

export const current = () => moment;

/** If the hit is a select, it opens as it was trimmed. */
export function open(hit, play) {
  const isNewVideo = hit.video_id !== moment?.video_id;
  moment = { ...(selects.find(hit.key) ?? hit), video: hit.video };
  $("viewer").hidden = false;
  $("title").textContent = fileName(hit.video);
  $("place").textContent = $("place").title = hit.video.slice(0, hit.video.lastIndexOf("/"));
  $("verdict").replaceChildren(verdict(hit));
  const events = hit.events.filter((event) => event.text && (hit.events.length > 1 || hit.matched.includes("picture")));
  $("details").replaceChildren(
    ...events.map((event) => row(event, event.found ? hit.matched.includes("picture") && kindLabel("picture") : make("span", { class: "badge weak" }, "not found"))),
    ...linesOf(hit).map((line) => row(line, kindLabel(line.kind))),
  );
  $("why-heading").hidden = !$("details").children.length;
  player.open(moment, play);
  trim.open(moment, () => selects.has(moment) && selects.update(moment));
  showSelected();
  if (isNewVideo) readTranscript();
}

export function close() {
  moment = null;
  player.close();
  $("viewer").hidden = true;
}

function row(timed, label) {
  const onclick = () => player.seek(timed.start_s, true);
  return make("li", {}, make("button", { onclick }, make("time", {}, clock(timed.start_s)), make("span", { dir: "auto" }, timed.text), label));
}

async function readTranscript() {
  reading?.abort();
  const { signal } = (reading = new AbortController());
  showTranscript([]);
  const read = await get(videoUrl(moment.video_id, "transcript"), { signal }).catch(() => []);
  if (!signal.aborted) showTranscript(read);
}

function showTranscript(read) {
  lines = read;
  $("transcript").replaceChildren(...lines.map((line) => row(line)));
  $("transcript").hidden = $("transcript-heading").hidden = !lines.length;
  followTranscript();
}

/** It marks the last line that has begun, and keeps it in sight unless the pointer is there. */
function followTranscript() {
  const list = $("transcript");
  const item = list.children[lines.findLastIndex((line) => line.start_s <= player.now() + 0.05)];
  const marked = list.querySelector("[aria-current]");
  if (item === (marked ?? undefined)) return;
  marked?.removeAttribute("aria-current");
  item?.setAttribute("aria-current", true);
  if (item && !list.matches(":hover")) list.scrollTop = item.offsetTop - list.clientHeight / 3;
}

function showSelected() {
  const isSelected = Boolean(moment) && selects.has(moment);
  $("select").setAttribute("aria-pressed", isSelected);
  $("select").querySelector("span").textContent = isSelected ? "Selected" : "Select";
  setIcon($("select"), isSelected ? "tick" : "plus");
}

player.changes.addEventListener("time", followTranscript);
selects.changes.addEventListener("change", showSelected);
$("select").addEventListener("click", () => selects.toggle(moment));
$("clip").addEventListener("click", ({ currentTarget }) =>
  download(currentTarget, "Cutting the clip…", videoUrl(moment.video_id, "clip", { start: moment.start_s, end: moment.end_s })),
);
