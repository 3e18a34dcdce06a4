// Loads frames a few at a time. A browser has six connections to a server, and a search must always find one free.

import { request, videoUrl } from "./api.js";

const AT_ONCE = 3;
const KEPT = 1000;
const loaded = new Map();
const running = new Map();
const wanted = new Map(); // each image that waits, and its frame's address, most urgent first
const inSight = new Set();

const sight = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) inSight[isIntersecting ? "add" : "delete"](target);
  advance();
});

/** The image keeps its old picture until the new one is here. If there is none, it gets the class `missing`. */
export function showFrame(image, videoId, seconds) {
  const url = videoUrl(videoId, "frame", { at: seconds.toFixed(3) });
  wanted.set(image, url);
  sight.observe(image);
  if (loaded.has(url)) settle(url);
  else advance();
}

/** Stops the work for the images in `holder`. */
export function dropFrames(holder) {
  for (const image of holder.querySelectorAll("img")) {
    running.get(wanted.get(image))?.abort();
    wanted.delete(image);
    inSight.delete(image);
    sight.unobserve(image);
  }
}

function advance() {
  const hovered = ([image]) => image.parentElement?.matches(":hover");
  const waiting = [...wanted].filter(([image]) => inSight.has(image));
  for (const [, url] of waiting.sort((a, b) => hovered(b) - hovered(a))) {
    if (running.size < AT_ONCE && !running.has(url)) load(url);
  }
}

async function load(url) {
  const { signal } = running.set(url, new AbortController()).get(url);
  try {
    loaded.set(url, URL.createObjectURL(await (await request(url, { signal })).blob()));
  } catch {
    // The player says why a video cannot be read.
  }
  if (!signal.aborted) settle(url);
  for (const [oldest, blob] of loaded) {
    if (loaded.size <= KEPT) break;
    loaded.delete(oldest);
    URL.revokeObjectURL(blob);
  }
  running.delete(url);
  advance();
}

function settle(url) {
  for (const [image, own] of wanted) {
    if (own !== url) continue;
    wanted.delete(image);
    if (loaded.has(url)) image.src = loaded.get(url);
    image.classList.toggle("missing", !image.src);
  }
}
