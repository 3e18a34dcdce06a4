// Small helpers for the page. Names and subtitles only ever enter it as text nodes.

export const $ = (id) => document.getElementById(id);

/** Attributes named `on…` are listeners. Children that are false or empty are left out. */
export function make(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value);
  }
  element.append(...children.filter(Boolean));
  return element;
}

export function icon(name) {
  const [svg, use] = ["svg", "use"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  svg.append(use);
  setIcon(svg, name);
  return svg;
}

export const setIcon = (holder, name) => holder.querySelector("use").setAttribute("href", `#i-${name}`);

export function setCount(holder, count) {
  Object.assign(holder.querySelector(".count"), { textContent: count, hidden: !count });
}

export function clock(seconds) {
  const tenths = Math.round(seconds * 10);
  const minutes = Math.floor(tenths / 600);
  const head = minutes < 60 ? minutes : `${Math.floor(minutes / 60)}:${String(minutes % 60).padStart(2, "0")}`;
  return `${head}:${((tenths % 600) / 10).toFixed(1).padStart(4, "0")}`;
}

export const span = (timed) => `${clock(timed.start_s)}–${clock(timed.end_s)}`;
export const length = (seconds) => (seconds < 60 ? `${seconds.toFixed(1)} s` : `${Math.floor(seconds / 60)} min ${Math.floor(seconds % 60)} s`);
export const counted = (count, one, many = `${one}s`) => `${count.toLocaleString("en")} ${count === 1 ? one : many}`;
export const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
export const fileName = (path) => path.split("/").at(-1);
export const nextEvent = (target, name, signal) =>
  new Promise((resolve) => target.addEventListener(name, resolve, { once: true, signal }));

/** As many of the last folders of `path` as tell it from every other file of its name among `paths`. */
export function folderOf(path, paths) {
  const parts = path.split("/");
  const isShared = (depth) => paths.some((other) => other !== path && other.endsWith(`/${parts.slice(-depth).join("/")}`));
  let depth = 2;
  while (depth < parts.length && isShared(depth)) depth++;
  return parts.slice(-depth, -1).join("/");
}

let toastTimer;

/** `action` is a label and a function. With it, or with `stays`, there is time to act. */
export function toast(message, { action, stays = false } = {}) {
  clearTimeout(toastTimer);
  const onclick = () => (toast(""), action[1]());
  $("toast").replaceChildren(make("span", {}, message), action ? make("button", { class: "link", onclick }, action[0]) : "");
  $("toast").hidden = !message;
  if (message && !stays) toastTimer = setTimeout(() => toast(""), 8000);
}
