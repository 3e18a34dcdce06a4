// The grid of hits. Each card shows one moment.

import { $, clamp, icon, make } from "./dom.js";
import { linesOf, scoreBadge, supportingTracks, trackLabel } from "./evidence.js";
import { dropFrames, showFrame } from "./frames.js";
import * as marks from "./marks.js";
import * as moments from "./moments.js";
import * as selects from "./selects.js";
import { clock, counted, fileName, lengthText, shortFolder } from "./text.js";

const SCRUB_STEPS = 12;
const MOST_TILES = 4;
let cards = new Map(); // each moment, and its card

export const shownMoments = () => [...cards.keys()];
export const openButtons = () => [...$("results").querySelectorAll(".open")];
export const currentButton = () => $("results").querySelector('.open[aria-current="true"]');
export const momentAt = (element) => shownMoments().find((moment) => cards.get(moment).contains(element));

/** `actions` has `open(moment)` and `searchLike(videoId, seconds)`. */
export function show(hits, actions) {
  const focusedPlace = [...cards.values()].findIndex((card) => card.contains(document.activeElement));
  dropFrames($("results"));
  $("hits").replaceChildren();
  $("weak-hits").replaceChildren();
  cards = new Map();
  const paths = [...new Set(hits.map((hit) => hit.video))];
  for (const hit of hits) {
    const moment = moments.fromHit(hit);
    const card = makeCard(hit, moment, shortFolder(hit.video, paths), actions);
    cards.set(moment, card);
    $(hit.weak ? "weak-hits" : "hits").append(card);
  }
  $("weak-heading").hidden = !hits.some((hit) => hit.weak);
  $("results").dataset.tiles = clamp(hits[0]?.events.length ?? 1, 1, MOST_TILES);
  update();
  setTabStop((currentButton() ?? openButtons()[0])?.closest(".card"));
  openButtons()[focusedPlace]?.focus({ preventScroll: true }); // So that the keys can mark one hit after another.
}

export function scrollToCurrent() {
  const card = currentButton()?.closest(".card");
  if (!card) return;
  card.scrollIntoView({ block: "nearest" });
  setTabStop(card);
}

/** Shows each moment as it is now: trimmed, selected, open. */
function update() {
  const openId = moments.hitIdOf(moments.current()?.id ?? "");
  const furtherPieces = Map.groupBy(
    selects.all().filter(({ id }) => id !== moments.hitIdOf(id)),
    ({ id }) => moments.hitIdOf(id),
  );
  for (const [found, card] of cards) {
    const moment = moments.latest(found);
    const pieces = furtherPieces.get(moment.id)?.length;
    const labels = [
      clock(moment.start_s),
      lengthText(moment.end_s - moment.start_s),
      moments.isTrimmed(moment) && "trimmed",
      pieces && `+${counted(pieces, "piece")}`,
    ];
    card.querySelector(".when").textContent = labels.filter(Boolean).join(" · ");
    card.querySelector(".open").setAttribute("aria-current", moment.id === openId);
    card.querySelector("input").checked = moments.isSelected(moment);
  }
}

/** Tab stops at one card only, so that the player is near. The arrow keys go through the others. */
function setTabStop(chosenCard) {
  for (const card of cards.values()) {
    for (const control of card.querySelectorAll("button, input")) control.tabIndex = card === chosenCard ? 0 : -1;
  }
}

function makeCard(hit, moment, folder, actions) {
  const name = fileName(hit.video);
  const copies = hit.copies.length > 0 && `+${counted(hit.copies.length, "copy", "copies")}`;
  const allPaths = [hit.video, ...hit.copies].join("\n");
  const [firstLine] = linesOf(moment.evidence);
  const { missing } = moment.evidence;
  const openButton = make(
    "button",
    { class: "open", onclick: () => actions.open(moment) },
    make("span", { class: "tiles" }, ...makeTiles(moment), make("span", { class: "when" })),
    make("span", { class: "line", title: hit.video }, make("b", {}, name), make("time", {}, `at ${clock(hit.at_s)}`)),
    make("span", { class: "line quiet", title: allPaths }, make("span", { class: "folder" }, folder), copies),
    makeReasons(hit, moment.evidence),
    missing.length > 0 && make("span", { class: "line quiet lacks" }, `Not found: ${missing.join(", ")}`),
    firstLine && make("q", { dir: "auto" }, firstLine.text),
  );
  const tick = make("input", {
    type: "checkbox",
    "aria-label": `Select ${name} at ${clock(hit.start_s)}`,
    onchange: () => moments.toggleSelected(moment),
  });
  const similarButton = make(
    "button",
    {
      class: "similar",
      "aria-label": "More like this",
      title: "More like this",
      onclick: () => actions.searchLike(hit.video_id, moments.posterTime(moments.latest(moment))),
    },
    icon("search"),
  );
  const tickLabel = make("label", { class: "tick", title: "Select (S)" }, tick, icon("tick"));
  const markButtons = marks.canMark(hit) && makeMarkButtons(hit);
  return make("li", { class: hit.weak ? "card weak" : "card" }, openButton, tickLabel, similarButton, markButtons);
}

function makeMarkButtons(hit) {
  const button = (name, kind, label, key) => {
    const onclick = () => marks.toggle(hit, kind);
    return make("button", { class: name, "aria-label": label, title: `${label} (${key})`, onclick }, icon(name));
  };
  const right = button("right", marks.RIGHT, "Right: find more like it", "Y");
  right.setAttribute("aria-pressed", marks.isRight(hit));
  return make("span", { class: "mark" }, right, button("wrong", marks.WRONG, "Wrong: leave out its like", "X"));
}

function makeReasons(hit, evidence) {
  const labels = supportingTracks(evidence).map(trackLabel);
  return make(
    "span",
    { class: "line why" },
    hit.offline && make("span", { class: "badge warn" }, "offline"),
    hit.live_photo && make("span", { class: "badge" }, "Live Photo"),
    ...(labels.length ? labels : [make("span", { class: "quiet" }, "Nearest")]),
    scoreBadge(evidence),
  );
}

/** A tile for each event of the query. A search by a picture alone has no events. */
function makeTiles(moment) {
  const { events } = moment.evidence;
  if (events.length <= 1) return [makeTile(moment.video_id, moment, moments.posterTime(moment))];
  return events.slice(0, MOST_TILES).map((event, index) => {
    const tile = makeTile(moment.video_id, event, event.at_s);
    const text = event.found ? event.text : `not found: ${event.text}`;
    tile.append(make("span", { class: "label" }, `${index + 1}  ${text}`));
    tile.classList.toggle("absent", !event.found);
    return tile;
  });
}

/** It shows the frame at `posterTime`. Under the pointer it runs through `span`. */
function makeTile(videoId, span, posterTime) {
  const image = make("img", { alt: "", draggable: false });
  const tile = make("span", { class: "tile" }, image);
  tile.addEventListener("pointermove", ({ clientX, pointerType }) => {
    if (pointerType === "touch") return;
    const box = tile.getBoundingClientRect();
    const step = clamp(Math.floor((SCRUB_STEPS * (clientX - box.left)) / box.width), 0, SCRUB_STEPS - 1);
    const share = (step + 0.5) / SCRUB_STEPS;
    tile.style.setProperty("--share", share);
    showFrame(image, videoId, span.start_s + share * (span.end_s - span.start_s));
  });
  tile.addEventListener("pointerleave", () => showFrame(image, videoId, posterTime));
  showFrame(image, videoId, posterTime);
  return tile;
}

moments.changes.addEventListener("change", update);
$("results").addEventListener("focusin", ({ target }) => {
  const card = target.closest(".card");
  if (card) setTabStop(card);
});
