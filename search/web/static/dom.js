// Small helpers for the page. Names and subtitles only ever enter it as text nodes.

const SVG = "http://www.w3.org/2000/svg";
const TOAST_MS = 8000;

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

/** One of the symbols at the top of index.html. */
export function icon(name) {
  const svg = document.createElementNS(SVG, "svg");
  svg.append(document.createElementNS(SVG, "use"));
  setIcon(svg, name);
  return svg;
}

export function setIcon(holder, name) {
  holder.querySelector("use").setAttribute("href", `#i-${name}`);
}

/** The element is hidden while it has no text. */
export function showText(element, text) {
  element.textContent = text || "";
  element.hidden = !text;
}

export function nextEvent(target, name, signal) {
  return new Promise((resolve) => target.addEventListener(name, resolve, { once: true, signal }));
}

export const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

let toastTimer;

/** A notice at the top of the page. `action` has a `label` and a function to `run`. */
export function toast(message, { action, stays = false } = {}) {
  clearTimeout(toastTimer);
  $("toast").replaceChildren(make("span", {}, message));
  if (action) {
    const onclick = () => {
      hideToast();
      action.run();
    };
    $("toast").append(make("button", { class: "link", onclick }, action.label));
  }
  $("toast").hidden = false;
  if (!stays) toastTimer = setTimeout(hideToast, TOAST_MS);
}

function hideToast() {
  $("toast").hidden = true;
}
