// The strip under the player: how well the video matches around the moment, its events, and a handle on each end.

import { $, clamp, make } from "./dom.js";
import * as moments from "./moments.js";
import * as player from "./player.js";
import { clock, lengthText } from "./text.js";

const LEAST_MARGIN_S = 4;
const strip = $("timeline");
let visible = { start_s: 0, end_s: 1 }; // the part of the video that the strip shows
let dragged = null; // the span while a handle is held; the moment is trimmed when it is let go

/** Starts the moment at the frame on screen. If that lies past its end, it keeps its length. */
export function markIn() {
  const moment = moments.current();
  const start = player.currentFrameTime();
  const isPastEnd = start > moment.end_s - player.frameSeconds() / 2;
  const span = isPastEnd ? withEnd({ start_s: 0 }, start + moment.end_s - moment.start_s) : moment;
  moments.trim(withStart(span, start));
}

/** Ends the moment after the frame on screen. If that lies before its start, it keeps its length. */
export function markOut() {
  const moment = moments.current();
  const end = player.currentFrameTime() + player.frameSeconds();
  const isBeforeStart = end < moment.start_s + player.frameSeconds() / 2;
  const span = isBeforeStart ? withStart({ end_s: end }, end - (moment.end_s - moment.start_s)) : moment;
  moments.trim(withEnd(span, end));
}

/** Shows the open moment in the middle of the strip. */
export function fit() {
  const { start_s, end_s, evidence } = moments.current();
  const margin = Math.max(LEAST_MARGIN_S, 0.75 * (end_s - start_s));
  visible = { start_s: Math.max(0, start_s - margin), end_s: Math.min(player.duration(), end_s + margin) };
  drawCurve(evidence?.relevance ?? []);
  drawEvents(evidence?.events ?? []);
  $("best").hidden = !Number.isFinite(evidence?.at_s);
  strip.style.setProperty("--best", clamp(share(evidence?.at_s ?? 0), 0, 1));
  draw();
}

// A span keeps at least one frame, and stays within its video.

function withStart({ end_s }, seconds) {
  const start_s = player.nearestFrameTime(Math.min(seconds, end_s - player.frameSeconds()));
  return { start_s: Math.max(0, start_s), end_s };
}

function withEnd({ start_s }, seconds) {
  const end_s = player.nearestFrameTime(Math.max(seconds, start_s + player.frameSeconds()));
  return { start_s, end_s: Math.min(player.duration(), end_s) };
}

/** The span with the end of `handle` at `seconds`. The player shows the frame at that end. */
function moveHandle(handle, span, seconds) {
  const isStart = handle.id === "start_s";
  const moved = isStart ? withStart(span, seconds) : withEnd(span, seconds);
  if (isStart) player.showFirstFrame(moved);
  else player.showLastFrame(moved);
  return moved;
}

/** Where a time lies on the strip, from 0 to 1. */
const share = (seconds) => (seconds - visible.start_s) / (visible.end_s - visible.start_s);

function secondsAt({ clientX }) {
  const box = strip.getBoundingClientRect();
  return visible.start_s + clamp((clientX - box.left) / box.width, 0, 1) * (visible.end_s - visible.start_s);
}

function drawCurve(relevance) {
  const points = relevance.map(([seconds, value]) => [share(seconds), 1 - 0.9 * value]);
  const outline = points.length ? [[points[0][0], 1], ...points, [points.at(-1)[0], 1]] : [];
  $("curve").setAttribute("points", outline.join(" "));
}

function drawEvents(events) {
  $("events").replaceChildren();
  if (events.length < 2) return;
  for (const [index, event] of events.entries()) {
    const bar = make("span", { title: event.text }, String(index + 1));
    bar.style.left = `${100 * share(event.start_s)}%`;
    bar.style.right = `${100 - 100 * share(event.end_s)}%`;
    $("events").append(bar);
  }
}

function draw() {
  const span = dragged ?? moments.current();
  drawEnd($("start_s"), $("mark-in"), span.start_s);
  drawEnd($("end_s"), $("mark-out"), span.end_s);
  $("length").textContent = lengthText(span.end_s - span.start_s);
  $("untrim").hidden = !moments.isTrimmed(moments.current());
  drawCursor();
}

function drawEnd(handle, button, seconds) {
  strip.style.setProperty(`--${handle.id}`, share(seconds));
  handle.setAttribute("aria-valuemin", 0);
  handle.setAttribute("aria-valuemax", player.duration());
  handle.setAttribute("aria-valuenow", seconds);
  handle.setAttribute("aria-valuetext", clock(seconds));
  button.querySelector("b").textContent = clock(seconds);
}

function drawCursor() {
  strip.style.setProperty("--now", clamp(share(player.now()), 0, 1));
}

function followMoment() {
  const moment = moments.current();
  if (!moment || dragged) return;
  const isNearEdge = share(moment.start_s) < 0.03 || share(moment.end_s) > 0.97;
  if (isNearEdge) fit();
  else draw();
}

function followPointer(event, handle) {
  if (!moments.current()) return;
  if (!handle) return player.seek(secondsAt(event));
  dragged = moveHandle(handle, dragged ?? moments.current(), secondsAt(event));
  draw();
}

strip.addEventListener("pointerdown", (event) => {
  const handle = event.target.closest(".handle");
  strip.setPointerCapture(event.pointerId);
  strip.onpointermove = (move) => followPointer(move, handle);
  if (!handle) followPointer(event, null);
});
strip.addEventListener("lostpointercapture", () => {
  const span = dragged;
  strip.onpointermove = null;
  dragged = null;
  if (span && moments.current()) moments.trim(span);
});
strip.addEventListener("keydown", (event) => {
  const direction = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (!direction) return;
  event.preventDefault();
  const handle = event.target;
  const moment = moments.current();
  const step = event.shiftKey ? 1 : player.frameSeconds();
  moments.trim(moveHandle(handle, moment, moment[handle.id] + direction * step));
});
$("mark-in").addEventListener("click", markIn);
$("mark-out").addEventListener("click", markOut);
$("untrim").addEventListener("click", moments.untrim);
moments.changes.addEventListener("change", followMoment);
player.changes.addEventListener("time", drawCursor);
