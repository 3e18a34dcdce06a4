// Feeds a <video>: with the file itself if the browser plays it, and otherwise with a stream that the server makes.
// Either way `currentTime` is the film's own, and setting it goes anywhere in the film.

import { request, videoUrl } from "./api.js";
import { nextEvent } from "./dom.js";

const AHEAD_S = 20;
const REACH_S = 3; // A stream that is this near the wanted time gets there sooner than a new one.
const SETTLE_MS = 120; // Of several seeks in a row, only the last starts a stream.
const Source = globalThis.MediaSource ?? globalThis.ManagedMediaSource;

/** Plays `video`, as the API describes it, until `signal` aborts. It rejects when every way has failed. */
export async function feed(element, video, seconds, signal) {
  const accepted = Object.keys(video.codecs).filter((name) => Source.isTypeSupported(`video/mp4; codecs="${video.codecs[name]}"`));
  const ways = [(own) => stream(element, video, accepted, own), (own) => stream(element, video, [], own)];
  if (video.direct) ways.unshift(() => new Promise(() => (element.src = videoUrl(video.video_id, "file"))));
  let wasPlaying = false;
  for (const way of ways) {
    const attempt = new AbortController();
    const own = AbortSignal.any([signal, attempt.signal]);
    const failed = Promise.race([way(own), nextEvent(element, "error", own), nextEvent(signal, "abort")]);
    element.currentTime = seconds;
    if (wasPlaying) element.play().catch(() => {});
    await failed.finally(() => attempt.abort());
    if (signal.aborted) return;
    seconds = element.currentTime || seconds;
    wasPlaying = !element.paused;
  }
  throw new Error("This browser cannot play the video.");
}

async function stream(element, video, accepted, signal) {
  const source = new Source();
  element.disableRemotePlayback = true;
  element.src = URL.createObjectURL(source);
  await nextEvent(source, "sourceopen", signal);
  URL.revokeObjectURL(element.src);
  source.duration = video.duration_s;
  let buffer, reading, timer;
  let [from, reached] = [0, 0];

  async function read(seconds, own) {
    const response = await request(videoUrl(video.video_id, "stream", { start: seconds.toFixed(3), accept: accepted }), { signal: own });
    buffer ??= source.addSourceBuffer(response.headers.get("Content-Type"));
    if (source.readyState === "open") buffer.abort(); // The last stream may have ended in the middle of a fragment.
    const reader = response.body.getReader();
    for (let chunk; !(chunk = await reader.read()).done; ) {
      while (!appended(buffer, chunk.value)) await nextEvent(element, "timeupdate", own);
      while (buffer.updating) await nextEvent(buffer, "updateend", own);
      reached = bufferedUntil(buffer.buffered, Math.max(reached, element.currentTime)) ?? reached;
      skipGap();
      // While nothing is read, the server does no work.
      while (reached > element.currentTime + AHEAD_S) await nextEvent(element, "timeupdate", own);
    }
    source.endOfStream();
  }

  // A film's first frame, or the first after damage, may come a little after the wanted time.
  function skipGap() {
    const [ranges, now] = [buffer.buffered, element.currentTime];
    if (element.readyState > element.HAVE_CURRENT_DATA || bufferedUntil(ranges, now + 0.2)) return;
    const next = rangesOf(ranges).find(([start]) => start > now);
    if (next && next[0] < now + 1) element.currentTime = next[0];
  }

  return new Promise((_, reject) => {
    function restart() {
      reading?.abort();
      reading = new AbortController();
      const own = AbortSignal.any([signal, reading.signal]);
      from = reached = element.currentTime;
      read(from, own).catch((error) => {
        // If the element has an error of its own, the next way is tried.
        if (!own.aborted && !element.error) reject(error instanceof TypeError ? new Error("The video stopped arriving. Press play to try again.") : error);
      });
    }
    function onSeek() {
      clearTimeout(timer);
      const now = element.currentTime;
      const isComing = now >= from && now <= reached + REACH_S && (now >= reached || bufferedUntil(buffer.buffered, now));
      if (isComing) element.dispatchEvent(new Event("timeupdate"));
      else timer = setTimeout(() => signal.aborted || restart(), SETTLE_MS);
    }
    element.addEventListener("seeking", onSeek, { signal });
    element.addEventListener("loadedmetadata", onSeek, { signal });
    element.addEventListener("waiting", () => buffer && skipGap(), { signal });
    restart();
  });
}

/** False if the browser has no room until more has been played. */
function appended(buffer, bytes) {
  try {
    buffer.appendBuffer(bytes);
    return true;
  } catch (error) {
    if (error.name !== "QuotaExceededError") throw error;
    return false;
  }
}

const rangesOf = (ranges) => Array.from({ length: ranges.length }, (_, index) => [ranges.start(index), ranges.end(index)]);
const bufferedUntil = (ranges, seconds) => rangesOf(ranges).find(([start, end]) => start <= seconds + 0.1 && seconds <= end)?.[1];
