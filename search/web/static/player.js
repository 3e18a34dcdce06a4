// The player: it plays the open moment, stops at its end, and reaches all of its video.

import { getJson, videoUrl } from "./api.js";
import { $, clamp, setIcon, showText } from "./dom.js";
import * as moments from "./moments.js";
import { feed } from "./source.js";
import { clock } from "./text.js";

const ROUNDING_S = 0.001; // Times are rounded to milliseconds, so a start may lie just before its frame.
const LEAD_IN_S = 4;
const element = $("player");
let video = null; // as the API describes it, once it has
let loading = null; // the controller that ends the playback of this video
let wanted = { seconds: 0, play: false }; // until the video is there
let playedPart = null; // an event or a line that plays alone, in place of the whole moment
let stopsAtEnd = false;
let animation;

/** It sends `time` whenever the position changes. */
export const changes = new EventTarget();
export const now = () => (video ? element.currentTime : wanted.seconds);
export const frameSeconds = () => 1 / (video?.frame_rate ?? 25);
export const duration = () => video?.duration_s ?? moments.current().duration_s ?? moments.current().end_s;

/** The start of the frame that is nearest to `seconds`, to the millisecond. */
export function nearestFrameTime(seconds) {
  const firstFrame = video?.picture_start_s ?? 0;
  const time = firstFrame + Math.round((seconds - firstFrame) / frameSeconds()) * frameSeconds();
  return Math.round(1000 * time) / 1000;
}

/** The start of the frame that is on screen. */
export const currentFrameTime = () => nearestFrameTime(now() - frameSeconds() / 2 + ROUNDING_S);

/** Goes to the start of the open moment. A long, untrimmed hit in the picture opens shortly before its best instant. */
export function open(play) {
  const moment = moments.current();
  const isLoaded = video?.video_id === moment.video_id;
  const isOneSight = moment.evidence?.matched.join() === "picture" && moment.evidence.events.length <= 1;
  const leadsWithInstant = isOneSight && !moments.isTrimmed(moment);
  const start = leadsWithInstant ? Math.max(moment.start_s, moments.posterTime(moment) - LEAD_IN_S) : moment.start_s;
  load(start + ROUNDING_S, play, isLoaded);
}

export function close() {
  loading?.abort();
  loading = null;
  video = null;
  element.removeAttribute("src");
  element.load();
}

/** Without `play` it goes on as it was, playing or paused. */
export function seek(seconds, play) {
  seconds = clamp(seconds, 0, duration() - frameSeconds() / 2);
  if (!loading) return load(seconds, play);
  wanted = { seconds, play: play ?? wanted.play };
  playedPart = null;
  stopsAtEnd = isBeforeEnd(seconds);
  if (video) {
    element.currentTime = seconds;
    if (play === true) startPlaying();
    if (play === false) element.pause();
  }
  draw();
}

export const showFirstFrame = (span) => seek(span.start_s + ROUNDING_S, false);
export const showLastFrame = (span) => seek(span.end_s - frameSeconds() / 2, false);
export const playAgain = () => seek(moments.current().start_s + ROUNDING_S, true);

/** Plays `span`, and stops at its end. */
export function playAlone(span) {
  seek(span.start_s + ROUNDING_S, true);
  playedPart = span;
  stopsAtEnd = true;
}

export function toggle() {
  if (!video) return seek(now(), !wanted.play);
  stopsAtEnd = isBeforeEnd(now());
  if (element.paused) startPlaying();
  else element.pause();
}

const playedSpan = () => playedPart ?? moments.current();
const isBeforeEnd = (seconds) => seconds < playedSpan().end_s - frameSeconds();

function startPlaying() {
  element.play().catch(() => {}); // It is interrupted if another moment is opened.
}

/** The video is asked for even if it `isLoaded`, since it may have been deleted or replaced. */
async function load(seconds, play, isLoaded = false) {
  if (!isLoaded) close();
  loading ??= new AbortController();
  const { signal } = loading;
  showText($("player-message"), "");
  seek(seconds, play);
  try {
    const described = await getJson(videoUrl(moments.current().video_id), { signal });
    if (isLoaded) return;
    video = described;
    if (!video.width) showText($("player-message"), "This recording has only sound.");
    const feeding = feed(element, video, wanted.seconds, signal);
    if (wanted.play) startPlaying();
    await feeding;
  } catch (error) {
    if (signal.aborted) return;
    wanted = { seconds: now(), play: false };
    close();
    showText($("player-message"), error.message);
    draw();
  }
}

function draw() {
  const moment = moments.current();
  if (!moment) return;
  const isPlaying = video ? !element.paused : wanted.play;
  const isWaiting = Boolean(loading) && (element.readyState < element.HAVE_CURRENT_DATA || element.seeking);
  const wholeSeconds = clock(duration()).slice(0, -2);
  $("time").textContent = `${clock(now())} / ${wholeSeconds}`;
  $("film").max = duration();
  $("film").value = now();
  $("film").setAttribute("aria-valuetext", clock(now()));
  $("film").style.setProperty("--start_s", moment.start_s / duration());
  $("film").style.setProperty("--end_s", moment.end_s / duration());
  $("screen").classList.toggle("waiting", isWaiting);
  $("similar").disabled = video?.width === 0;
  $("play").setAttribute("aria-label", isPlaying ? "Pause" : "Play");
  setIcon($("play"), isPlaying ? "pause" : "play");
  changes.dispatchEvent(new Event("time"));
}

function stopAtEndAndDraw() {
  const isPlaying = video && moments.current() && !element.paused;
  if (stopsAtEnd && isPlaying && !isBeforeEnd(now())) showLastFrame(playedSpan());
  draw();
}

// `timeupdate` comes too seldom to stop on a frame, and animation frames do not come in a hidden tab. So both are used.
function followEveryFrame() {
  cancelAnimationFrame(animation);
  stopAtEndAndDraw();
  if (!element.paused) animation = requestAnimationFrame(followEveryFrame);
}

element.addEventListener("play", followEveryFrame);
for (const name of ["timeupdate", "pause", "seeked", "waiting", "loadeddata", "canplay"]) {
  element.addEventListener(name, stopAtEndAndDraw);
}
moments.changes.addEventListener("change", draw);

element.addEventListener("click", toggle);
$("play").addEventListener("click", toggle);
$("again").addEventListener("click", playAgain);
$("film").addEventListener("input", () => seek(Number($("film").value)));
$("mute").addEventListener("click", () => {
  element.muted = !element.muted;
  setIcon($("mute"), element.muted ? "muted" : "sound");
  $("mute").setAttribute("aria-pressed", element.muted);
});
$("full").addEventListener("click", () => {
  if (document.fullscreenElement) document.exitFullscreen();
  else $("screen").requestFullscreen();
});
