// The player: it plays a moment, stops at its end, and reaches all of its film.

import { get, videoUrl } from "./api.js";
import { $, clamp, clock, setIcon } from "./dom.js";
import { feed } from "./source.js";

const element = $("player");
let moment = null;
let video = null; // as the API describes it, once it has
let loading = null;
let wanted = { seconds: 0, play: false }; // until the video is there
let stopsAtEnd = false;

/** It sends `time` whenever the position changes. */
export const changes = new EventTarget();
export const now = () => (video ? element.currentTime : wanted.seconds);
export const frameSeconds = () => 1 / (video?.frame_rate ?? 25);
export const duration = () => video?.duration_s ?? moment.duration_s;

export function open(chosen, play) {
  const isLoaded = video?.video_id === chosen.video_id;
  moment = chosen;
  load(chosen.start_s, play, isLoaded);
}

export function close() {
  loading?.abort();
  video = loading = null;
  element.removeAttribute("src");
  element.load();
}

/** The file is asked for even if it `isLoaded`, since it may have been deleted or replaced. */
async function load(seconds, play, isLoaded = false) {
  if (!isLoaded) close();
  const { signal } = (loading ??= new AbortController());
  $("player-message").hidden = true;
  seek(seconds, play);
  try {
    const described = await get(videoUrl(moment.video_id), { signal });
    if (isLoaded) return;
    video = described;
    const fed = feed(element, video, wanted.seconds, signal);
    if (wanted.play) element.play().catch(() => {});
    await fed;
  } catch (error) {
    if (signal.aborted) return;
    wanted = { seconds: now(), play: false };
    close();
    Object.assign($("player-message"), { textContent: error.message, hidden: false });
    draw();
  }
}

/** Without `play` it goes on as it was, playing or paused. */
export function seek(seconds, play) {
  seconds = clamp(seconds, 0, duration() - frameSeconds() / 2);
  if (!loading) return load(seconds, play);
  wanted = { seconds, play: play ?? wanted.play };
  stopsAtEnd = seconds < moment.end_s - frameSeconds();
  if (video) {
    element.currentTime = seconds;
    if (play) element.play().catch(() => {}); // A newer choice interrupts it.
    else if (play === false) element.pause();
  }
  draw();
}

export function toggle() {
  if (!video) return seek(now(), !wanted.play);
  stopsAtEnd = now() < moment.end_s - frameSeconds();
  if (element.paused) element.play().catch(() => {});
  else element.pause();
}

export const again = () => seek(moment.start_s, true);

function draw() {
  if (!moment) return;
  const isPlaying = video ? !element.paused : wanted.play;
  $("time").textContent = `${clock(now())} / ${clock(duration()).slice(0, -2)}`;
  Object.assign($("film"), { max: duration(), value: now() }).setAttribute("aria-valuetext", clock(now()));
  for (const end of ["start_s", "end_s"]) $("film").style.setProperty(`--${end}`, moment[end] / duration());
  $("screen").classList.toggle("waiting", Boolean(loading) && (element.readyState < element.HAVE_CURRENT_DATA || element.seeking));
  $("play").setAttribute("aria-label", isPlaying ? "Pause" : "Play");
  setIcon($("play"), isPlaying ? "pause" : "play");
  changes.dispatchEvent(new Event("time"));
}

function watch() {
  if (stopsAtEnd && video && !element.paused && now() >= moment.end_s - frameSeconds()) seek(moment.end_s - frameSeconds() / 2, false);
  draw();
}

// `timeupdate` comes too seldom to stop on a frame, and animation frames do not come in a hidden tab.
let animation;
element.addEventListener("play", function everyFrame() {
  cancelAnimationFrame(animation);
  watch();
  if (!element.paused) animation = requestAnimationFrame(everyFrame);
});
for (const name of ["timeupdate", "pause", "seeked", "waiting", "loadeddata", "canplay"]) element.addEventListener(name, watch);
element.addEventListener("volumechange", () => {
  setIcon($("mute"), element.muted ? "muted" : "sound");
  $("mute").setAttribute("aria-pressed", element.muted);
});
element.addEventListener("click", toggle);
$("play").addEventListener("click", toggle);
$("again").addEventListener("click", again);
$("mute").addEventListener("click", () => (element.muted = !element.muted));
$("full").addEventListener("click", () => (document.fullscreenElement ? document.exitFullscreen() : $("screen").requestFullscreen()));
$("film").addEventListener("input", () => seek(Number($("film").value)));
