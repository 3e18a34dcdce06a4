// Feeds a <video>: with the file itself if the browser plays it, and otherwise with a stream that the server makes.
// Either way `currentTime` is the video's own, and setting it goes anywhere in the video.

import { request, videoUrl } from "./api.js";
import { nextEvent } from "./dom.js";

const BUFFER_AHEAD_S = 20;
const NEAR_S = 3; // A stream that is this near the wanted time gets there sooner than a new one.
const SETTLE_MS = 120; // Of several seeks in a row, only the last starts a stream.
const Source = globalThis.MediaSource ?? globalThis.ManagedMediaSource;

/** Plays `video`, as the API describes it, from `seconds` until `signal` aborts. It rejects if every way fails. */
export async function feed(element, video, seconds, signal) {
  const isDecoded = (name) => Source.isTypeSupported(`video/mp4; codecs="${video.codecs[name]}"`);
  const decodedCodecs = Object.keys(video.codecs).filter(isDecoded);
  const asFile = () => playFile(element, video);
  const remuxed = (stop) => new StreamPlayer(element, video, decodedCodecs, stop).play();
  const transcoded = (stop) => new StreamPlayer(element, video, [], stop).play();

  let wasPlaying = false;
  for (const way of video.direct ? [asFile, remuxed, transcoded] : [remuxed, transcoded]) {
    const attempt = new AbortController();
    const stop = AbortSignal.any([signal, attempt.signal]);
    const ended = Promise.race([way(stop), nextEvent(element, "error", stop), nextEvent(signal, "abort")]);
    element.currentTime = seconds;
    if (wasPlaying) element.play().catch(() => {});
    await ended.finally(() => attempt.abort());
    if (signal.aborted) return;
    seconds = element.currentTime || seconds;
    wasPlaying = !element.paused;
  }
  throw new Error("This browser cannot play the video.");
}

/** It never settles, since the element reports its own errors. */
function playFile(element, video) {
  element.src = videoUrl(video.video_id, "file");
  return new Promise(() => {});
}

/** Reads the server's stream into a MediaSource, and starts another one after a seek to what is not coming. */
class StreamPlayer {
  source = new Source();
  buffer = null;
  reading = null; // the controller that cancels the current stream
  startedAt = 0;
  bufferedTo = 0;
  seekTimer;

  constructor(element, video, acceptedCodecs, signal) {
    Object.assign(this, { element, video, acceptedCodecs, signal });
  }

  /** It rejects if the server or the connection fails, and otherwise never settles. */
  async play() {
    const { element, signal } = this;
    element.disableRemotePlayback = true;
    element.src = URL.createObjectURL(this.source);
    await nextEvent(this.source, "sourceopen", signal);
    URL.revokeObjectURL(element.src);
    this.source.duration = this.video.duration_s;
    element.addEventListener("seeking", () => this.followSeek(), { signal });
    element.addEventListener("loadedmetadata", () => this.followSeek(), { signal });
    element.addEventListener("waiting", () => this.skipGap(), { signal });
    return new Promise((_, reject) => {
      this.fail = reject;
      this.restart();
    });
  }

  async restart() {
    if (this.signal.aborted) return;
    this.reading?.abort();
    this.reading = new AbortController();
    const signal = AbortSignal.any([this.signal, this.reading.signal]);
    this.startedAt = this.bufferedTo = this.element.currentTime;
    try {
      await this.read(signal);
    } catch (error) {
      if (signal.aborted || this.element.error) return; // After an error of the element, `feed` tries the next way.
      const isNetworkError = error instanceof TypeError;
      this.fail(isNetworkError ? new Error("The video stopped arriving. Press play to try again.") : error);
    }
  }

  async read(signal) {
    if (this.buffer) await this.emptyBuffer(signal);
    const parameters = { start: this.startedAt.toFixed(3), accept: this.acceptedCodecs };
    const response = await request(videoUrl(this.video.video_id, "stream", parameters), { signal });
    this.buffer ??= this.source.addSourceBuffer(response.headers.get("Content-Type"));
    const reader = response.body.getReader();
    for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
      await this.append(chunk.value, signal);
      this.bufferedTo = this.endOfRangeAt(Math.max(this.bufferedTo, this.element.currentTime)) ?? this.bufferedTo;
      this.skipGap();
      // While nothing is read, the server does no work.
      while (this.bufferedTo > this.element.currentTime + BUFFER_AHEAD_S) {
        await nextEvent(this.element, "timeupdate", signal);
      }
    }
    this.source.endOfStream();
  }

  /** The buffer holds one stream at a time, so that a gap in it is a gap in the video. */
  async emptyBuffer(signal) {
    await this.bufferIsIdle(signal);
    this.buffer.remove(0, Infinity);
    await this.bufferIsIdle(signal);
    this.buffer.abort(); // The last stream may have ended in the middle of a fragment.
  }

  async append(bytes, signal) {
    for (;;) {
      try {
        this.buffer.appendBuffer(bytes);
        break;
      } catch (error) {
        if (error.name !== "QuotaExceededError") throw error;
        await nextEvent(this.element, "timeupdate", signal); // There is no room until more has been played.
      }
    }
    await this.bufferIsIdle(signal);
  }

  async bufferIsIdle(signal) {
    while (this.buffer.updating) await nextEvent(this.buffer, "updateend", signal);
  }

  followSeek() {
    clearTimeout(this.seekTimer);
    const now = this.element.currentTime;
    const isJustAhead = this.bufferedTo <= now && now <= this.bufferedTo + NEAR_S;
    const isAlreadyRead = this.startedAt <= now && now < this.bufferedTo && this.endOfRangeAt(now) !== undefined;
    if (isJustAhead || isAlreadyRead) this.element.dispatchEvent(new Event("timeupdate")); // This wakes `read`.
    else this.seekTimer = setTimeout(() => this.restart(), SETTLE_MS);
  }

  /** A video's first frame, or the first after damage, may come a little after the wanted time. */
  skipGap() {
    const { element } = this;
    const now = element.currentTime;
    if (now < this.startedAt || this.buffer?.updating) return; // That time may be still to come.
    if (element.readyState > element.HAVE_CURRENT_DATA || this.endOfRangeAt(now + 0.2)) return;
    const next = this.bufferedRanges().find(({ start }) => start > now);
    if (next && next.start < now + 1) element.currentTime = next.start;
  }

  bufferedRanges() {
    const ranges = this.buffer?.buffered ?? [];
    const rangeAt = (_, index) => ({ start: ranges.start(index), end: ranges.end(index) });
    return Array.from({ length: ranges.length }, rangeAt);
  }

  endOfRangeAt(seconds) {
    return this.bufferedRanges().find(({ start, end }) => start <= seconds + 0.1 && seconds <= end)?.end;
  }
}
