// The transcript of the open moment's video, which follows the player.

import { getJson, videoUrl } from "./api.js";
import { $, make } from "./dom.js";
import * as library from "./library.js";
import * as moments from "./moments.js";
import * as player from "./player.js";
import { clock } from "./text.js";

const list = $("transcript");
let videoId = null;
let lines = [];
let reading = null;

/** It is read again each time, since the video may have been transcribed or given subtitles meanwhile. */
export async function refresh() {
  reading?.abort();
  const moment = moments.current();
  if (!moment) return;
  if (moment.video_id !== videoId) show([]);
  videoId = moment.video_id;
  reading = new AbortController();
  const latest = await getJson(videoUrl(videoId, "transcript"), { signal: reading.signal }).catch(() => null);
  if (latest && JSON.stringify(latest) !== JSON.stringify(lines)) show(latest);
}

function show(newLines) {
  lines = newLines;
  list.replaceChildren(...lines.map(makeRow));
  list.hidden = $("transcript-heading").hidden = !lines.length;
  followPlayer();
}

function makeRow(line) {
  const onclick = () => player.seek(line.start_s, true);
  const text = make("span", { dir: "auto" }, line.text);
  return make("li", {}, make("button", { onclick }, make("time", {}, clock(line.start_s)), text));
}

/** It marks the last line that has begun, and keeps it in sight unless the pointer is in the list. */
function followPlayer() {
  const row = list.children[lines.findLastIndex((line) => line.start_s <= player.now() + 0.05)] ?? null;
  const marked = list.querySelector("[aria-current]");
  if (row === marked) return;
  marked?.removeAttribute("aria-current");
  row?.setAttribute("aria-current", true);
  if (row && !list.matches(":hover")) list.scrollTop = row.offsetTop - list.clientHeight / 3;
}

player.changes.addEventListener("time", followPlayer);
library.changes.addEventListener("change", refresh);
