// The grid of hits.

import { $, clamp, clock, fileName, folderOf, icon, length, make } from "./dom.js";
import { kindLabel, kindsOf, linesOf, verdict } from "./evidence.js";
import { dropFrames, showFrame } from "./frames.js";
import * as selects from "./selects.js";

const SCRUB_STEPS = 12;
const TILES = 4;
let cards = new Map();

export const hits = () => [...cards.keys()];
export const openers = () => [...$("results").querySelectorAll(".open")];
export const hitAt = (element) => hits().find((hit) => cards.get(hit).contains(element));

/** `on` has `choose(hit)` and `similar(video_id, seconds)`. */
export function show(found, on) {
  dropFrames($("results"));
  const paths = [...new Set(found.map((hit) => hit.video))];
  cards = new Map(found.map((hit) => [hit, card(hit, folderOf(hit.video, paths), on)]));
  $("hits").replaceChildren(...found.filter((hit) => !hit.weak).map((hit) => cards.get(hit)));
  $("weak-hits").replaceChildren(...found.filter((hit) => hit.weak).map((hit) => cards.get(hit)));
  $("weak-heading").hidden = !found.some((hit) => hit.weak);
  $("results").dataset.tiles = Math.min(TILES, found[0]?.events.length ?? 1);
  showTicks();
}

export function mark(key, scrolls = true) {
  for (const [hit, element] of cards) {
    element.querySelector(".open").setAttribute("aria-current", hit.key === key);
    if (scrolls && hit.key === key) element.scrollIntoView({ block: "nearest" });
  }
}

function showTicks() {
  for (const [hit, element] of cards) element.querySelector("input").checked = selects.has(hit);
}

function card(hit, folder, on) {
  const name = fileName(hit.video);
  const tiles = hit.events.slice(0, TILES).map((event, index) => tile(hit, event, index));
  const [line] = linesOf(hit);
  const copies = hit.copies.length && `+${hit.copies.length} ${hit.copies.length > 1 ? "copies" : "copy"}`;
  const opener = make(
    "button",
    { class: "open", onclick: () => on.choose(hit) },
    make("span", { class: "tiles" }, ...tiles, make("span", { class: "when" }, `${clock(hit.start_s)} · ${length(hit.end_s - hit.start_s)}`)),
    make("span", { class: "line", title: hit.video }, make("b", {}, name)),
    make("span", { class: "line quiet", title: [hit.video, ...hit.copies].join("\n") }, make("span", { class: "folder" }, folder), copies),
    make(
      "span",
      { class: "line why" },
      hit.offline && make("span", { class: "badge warn" }, "offline"),
      ...kindsOf(hit).map(kindLabel),
      !kindsOf(hit).length && make("span", { class: "quiet" }, "Nearest"),
      verdict(hit),
    ),
    line && make("q", {}, line.text),
  );
  const tick = make("input", { type: "checkbox", "aria-label": `Select ${name} at ${clock(hit.start_s)}`, onchange: () => selects.toggle(hit) });
  const similar = make(
    "button",
    { class: "similar", "aria-label": "More like this", title: "More like this", onclick: () => on.similar(hit.video_id, hit.events[0].at_s) },
    icon("search"),
  );
  return make("li", { class: hit.weak ? "card weak" : "card" }, opener, make("label", { class: "tick", title: "Select (S)" }, tick, icon("tick")), similar);
}

/** The frame that matches an event. Under the pointer it runs through the event's part of the moment. */
function tile(hit, event, index) {
  const image = make("img", { alt: "", draggable: false });
  const several = hit.events.length > 1;
  const label = several && make("span", { class: "label" }, `${index + 1}  ${event.found ? "" : "not found: "}${event.text}`);
  const element = make("span", { class: several && !event.found ? "tile absent" : "tile" }, image, label);
  const rest = () => showFrame(image, hit.video_id, event.at_s);
  element.addEventListener("pointermove", ({ clientX, pointerType }) => {
    if (pointerType === "touch") return;
    const box = element.getBoundingClientRect();
    const step = clamp(Math.floor((SCRUB_STEPS * (clientX - box.left)) / box.width), 0, SCRUB_STEPS - 1);
    const share = (step + 0.5) / SCRUB_STEPS;
    element.style.setProperty("--share", share);
    showFrame(image, hit.video_id, event.start_s + share * (event.end_s - event.start_s));
  });
  element.addEventListener("pointerleave", rest);
  rest();
  return element;
}

selects.changes.addEventListener("change", showTicks);
