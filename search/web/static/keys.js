// The keyboard shortcuts, and the dialog that lists them.

import { $, make } from "./dom.js";
import * as moments from "./moments.js";
import * as player from "./player.js";
import * as results from "./results.js";
import * as trim from "./trim.js";
import * as viewer from "./viewer.js";

const STEP_S = 2;

// Each shortcut has its keys as the dialog shows them, what it does, and a function for each key.
const ANYWHERE = [
  { keys: "/", does: "Type a new query", actions: { "/": focusQuery } },
  {
    keys: "↑ ↓",
    does: "Go through the hits; Enter plays one",
    actions: { ArrowUp: () => focusNextHit(-1), ArrowDown: () => focusNextHit(1) },
  },
  { keys: "S", does: "Add to the selects, or take out", actions: { s: toggleSelected } },
  { keys: "Y X", does: "Mark a hit right or wrong", actions: { y: () => mark("right"), x: () => mark("wrong") } },
  { keys: "Alt ← →", does: "Move a select earlier or later", actions: {} }, // The tray handles these.
  { keys: "?", does: "Show these shortcuts", actions: { "?": () => $("keys").showModal() } },
];
const IN_PLAYER = [
  { keys: "Space", does: "Play or pause", actions: { " ": player.toggle } },
  {
    keys: "← →",
    does: `Back or on by ${STEP_S} seconds`,
    actions: { ArrowLeft: () => skip(-STEP_S), ArrowRight: () => skip(STEP_S) },
  },
  { keys: ", .", does: "Back or on by a frame", actions: { ",": () => stepFrame(-1), ".": () => stepFrame(1) } },
  { keys: "I O", does: "Start or end the moment at this frame", actions: { i: trim.markIn, o: trim.markOut } },
  { keys: "N", does: "Begin another piece of this hit", actions: { n: () => moments.openAnotherPiece() } },
  { keys: "R", does: "Play the moment again", actions: { r: player.playAgain } },
  { keys: "B", does: "Go to the best instant", actions: { b: () => player.seek(moments.posterTime(moments.current())) } },
  { keys: "M", does: "More like this frame", actions: { m: () => $("similar").click() } },
  { keys: "Esc", does: "Close the player", actions: { Escape: viewer.close } },
];

const skip = (seconds) => player.seek(player.now() + seconds);
const stepFrame = (frames) => player.seek(player.now() + frames * player.frameSeconds(), false);

function focusQuery() {
  $("query").focus();
  $("query").select();
}

/** From the card with the focus, or else from the one in the player. The query comes before the first. */
function focusNextHit(direction) {
  const stops = [$("query"), ...results.openButtons()];
  const focused = document.activeElement.closest(".card")?.querySelector(".open") ?? document.activeElement;
  const from = stops.includes(focused) ? focused : (results.currentButton() ?? $("query"));
  stops[stops.indexOf(from) + direction]?.focus();
}

/** The hit with the focus, or else the moment in the player, which may be another piece of that hit. */
function toggleSelected() {
  const focused = results.momentAt(document.activeElement);
  const open = moments.current();
  const isAnotherHit = focused && focused.id !== moments.hitIdOf(open?.id ?? "");
  const moment = isAnotherHit ? focused : open;
  if (moment) moments.toggleSelected(moment);
}

/** The hit with the focus, or else the one in the player. */
function mark(verdict) {
  const card = document.activeElement.closest(".card") ?? results.currentButton()?.closest(".card");
  card?.querySelector(`.mark .${verdict}`)?.click();
}

/** Whether the focused element has a use of its own for the key. */
function isUsedBy(element, key) {
  if (element === $("query")) return key !== "ArrowDown";
  if (element.matches("select, input:not([type=checkbox], [type=range])")) return true;
  // Space presses a button, but on a card or a select it plays and pauses.
  return key === " " && element.matches("button:not(.open), [type=checkbox]");
}

document.addEventListener("keydown", (event) => {
  const key = event.key?.length === 1 ? event.key.toLowerCase() : event.key;
  if (event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey) return;
  if (document.querySelector("dialog[open]") || isUsedBy(event.target, key)) return;
  const shortcuts = moments.current() ? [...ANYWHERE, ...IN_PLAYER] : ANYWHERE;
  const shortcut = shortcuts.find(({ actions }) => key in actions);
  if (!shortcut) return;
  event.preventDefault();
  shortcut.actions[key]();
});
// Firefox presses a button when Space is let go.
document.addEventListener("keyup", (event) => {
  if (event.key === " " && moments.current() && !isUsedBy(event.target, " ")) event.preventDefault();
});

$("show-keys").addEventListener("click", () => $("keys").showModal());
for (const { keys, does } of [...ANYWHERE, ...IN_PLAYER]) {
  const keyCaps = keys.split(" ").map((key) => make("kbd", {}, key));
  $("keys").querySelector("dl").append(make("dt", {}, ...keyCaps), make("dd", {}, does));
}
