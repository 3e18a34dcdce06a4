// The strip under the player: how well the video matches around the moment, and a handle on each of its ends.

import { $, clamp, clock, length } from "./dom.js";
import * as player from "./player.js";

const strip = $("timeline");
let moment, onTrim, first, last;

/** It changes `chosen` in place, and then calls `changed`. */
export function open(chosen, changed) {
  [moment, onTrim] = [chosen, changed];
  fit();
}

/** Moves `start_s` or `end_s` to the frame on screen, which stays within the moment. If they cross, it keeps its length. */
export function mark(end) {
  const [frame, seconds] = [player.frameSeconds(), moment.end_s - moment.start_s];
  const at = (Math.floor(player.now() / frame + 0.05) + (end === "end_s")) * frame;
  if (end === "start_s" && at >= moment.end_s - frame / 2) move("end_s", at + seconds);
  if (end === "end_s" && at <= moment.start_s + frame / 2) move("start_s", at - seconds);
  move(end, at);
  finish();
}

function move(end, seconds) {
  const frame = player.frameSeconds();
  const [low, high] = end === "start_s" ? [0, moment.end_s - frame] : [moment.start_s + frame, player.duration()];
  moment[end] = Math.ceil(1000 * clamp(Math.round(seconds / frame) * frame, low, high) - 1e-6) / 1000;
  draw();
}

function drag(end, seconds) {
  move(end, seconds);
  player.seek(end === "start_s" ? moment.start_s : moment.end_s - player.frameSeconds() / 2, false);
}

function finish() {
  if (share(moment.start_s) < 0.03 || share(moment.end_s) > 0.97) fit();
  onTrim();
}

function fit() {
  const margin = Math.max(4, 0.75 * (moment.end_s - moment.start_s));
  [first, last] = [Math.max(0, moment.start_s - margin), Math.min(player.duration(), moment.end_s + margin)];
  const points = moment.relevance.map(([at, value]) => [share(at), 1 - 0.9 * value]);
  $("curve").setAttribute("points", points.length ? [[points[0][0], 1], ...points, [points.at(-1)[0], 1]].join(" ") : "");
  draw();
}

const share = (seconds) => (seconds - first) / (last - first);

function secondsAt({ clientX }) {
  const box = strip.getBoundingClientRect();
  return first + clamp((clientX - box.left) / box.width, 0, 1) * (last - first);
}

function draw() {
  for (const [end, button] of [["start_s", "mark-in"], ["end_s", "mark-out"]]) {
    strip.style.setProperty(`--${end}`, share(moment[end]));
    const values = { min: 0, max: player.duration(), now: moment[end], text: clock(moment[end]) };
    for (const [name, value] of Object.entries(values)) $(end).setAttribute(`aria-value${name}`, value);
    $(button).querySelector("b").textContent = clock(moment[end]);
  }
  $("length").textContent = length(moment.end_s - moment.start_s);
  strip.style.setProperty("--now", clamp(share(player.now()), 0, 1));
}

strip.addEventListener("pointerdown", (down) => {
  const end = down.target.matches(".handle") && down.target.id;
  const follow = (event) => (end ? drag(end, secondsAt(event)) : player.seek(secondsAt(event)));
  strip.setPointerCapture(down.pointerId);
  if (!end) follow(down);
  strip.onpointermove = follow;
  strip.addEventListener("lostpointercapture", () => ((strip.onpointermove = null), end && finish()), { once: true });
});
strip.addEventListener("keydown", (event) => {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (!step) return;
  event.preventDefault();
  drag(event.target.id, moment[event.target.id] + step * (event.shiftKey ? 1 : player.frameSeconds()));
  finish();
});
$("mark-in").addEventListener("click", () => mark("start_s"));
$("mark-out").addEventListener("click", () => mark("end_s"));
player.changes.addEventListener("time", () => moment && strip.style.setProperty("--now", clamp(share(player.now()), 0, 1)));
