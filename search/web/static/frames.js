// Loads frames a few at a time. A browser has six connections to a server, and a search must always find one free.

import { request, videoUrl } from "./api.js";

const AT_ONCE = 3;
const KEPT = 1000;
const loaded = new Map(); // a frame's URL, and that of its blob
const loading = new Map(); // a frame's URL, and the controller that cancels it
const waiting = new Map(); // an image, and the URL of the frame that it waits for
const visible = new Set(); // images

const observer = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) {
    if (isIntersecting) visible.add(target);
    else visible.delete(target);
  }
  startLoads();
});

/** The image keeps its old picture until the new one is here. If there is none, it gets the class `missing`. */
export function showFrame(image, videoId, seconds) {
  const url = videoUrl(videoId, "frame", { at: seconds.toFixed(3) });
  waiting.set(image, url);
  observer.observe(image);
  if (loaded.has(url)) deliver(url);
  else startLoads();
}

/** Stops the work for the images in `holder`. */
export function dropFrames(holder) {
  for (const image of holder.querySelectorAll("img")) {
    loading.get(waiting.get(image))?.abort();
    waiting.delete(image);
    visible.delete(image);
    observer.unobserve(image);
  }
}

/** Only visible images are loaded, and one under the pointer comes first. */
function startLoads() {
  const images = [...waiting.keys()].filter((image) => visible.has(image));
  const hovered = images.filter((image) => image.parentElement?.matches(":hover"));
  for (const image of [...hovered, ...images]) {
    const url = waiting.get(image);
    if (loading.size < AT_ONCE && !loading.has(url)) load(url);
  }
}

async function load(url) {
  const controller = new AbortController();
  loading.set(url, controller);
  try {
    const response = await request(url, { signal: controller.signal });
    loaded.set(url, URL.createObjectURL(await response.blob()));
  } catch {
    // The player says why a video cannot be read.
  }
  if (!controller.signal.aborted) deliver(url);
  loading.delete(url);
  forgetOldest();
  startLoads();
}

function deliver(url) {
  for (const [image, wantedUrl] of waiting) {
    if (wantedUrl !== url) continue;
    waiting.delete(image);
    if (loaded.has(url)) image.src = loaded.get(url);
    image.classList.toggle("missing", !image.src);
  }
}

function forgetOldest() {
  if (loaded.size <= KEPT) return;
  const [[url, blobUrl]] = loaded;
  loaded.delete(url);
  URL.revokeObjectURL(blobUrl);
}
