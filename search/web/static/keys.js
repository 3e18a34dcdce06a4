// The keyboard shortcuts, and the dialog that lists them.

import { $, make } from "./dom.js";
import * as player from "./player.js";
import * as results from "./results.js";
import * as selects from "./selects.js";
import * as trim from "./trim.js";
import * as viewer from "./viewer.js";

const STEP_S = 2;
const click = (id) => () => $(id).click();
const ANYWHERE = [
  ["/", "Type a new query", { "/": () => ($("query").focus(), $("query").select()) }],
  ["↑ ↓", "Go through the hits; Enter plays one", { ArrowUp: () => step(-1), ArrowDown: () => step(1) }],
  ["S", "Add to the selects, or take out", { s: select }],
  ["Alt ← →", "Move a select earlier or later", {}],
  ["?", "Show these shortcuts", { "?": () => $("keys").showModal() }],
];
const IN_PLAYER = [
  ["Space", "Play or pause", { " ": player.toggle }],
  ["← →", `Back or on by ${STEP_S} seconds`, { ArrowLeft: () => player.seek(player.now() - STEP_S), ArrowRight: () => player.seek(player.now() + STEP_S) }],
  [", .", "Back or on by a frame", { ",": () => stepFrame(-1), ".": () => stepFrame(1) }],
  ["I O", "Start or end the moment at this frame", { i: () => trim.mark("start_s"), o: () => trim.mark("end_s") }],
  ["R", "Play the moment again", { r: player.again }],
  ["M", "More like this frame", { m: click("similar") }],
  ["Esc", "Close the player", { Escape: click("close") }],
];

const stepFrame = (frames) => player.seek(player.now() + frames * player.frameSeconds(), false);

function step(by) {
  const stops = [$("query"), ...results.openers()];
  const focused = document.activeElement.closest(".card")?.querySelector(".open") ?? document.activeElement;
  const from = stops.includes(focused) ? stops.indexOf(focused) : stops.findIndex((stop) => stop.ariaCurrent === "true");
  stops[Math.max(0, from) + by]?.focus();
}

/** The hit with the focus, or else the one in the player. That one counts as it is trimmed. */
function select() {
  const [focused, open] = [results.hitAt(document.activeElement), viewer.current()];
  const moment = focused && focused.key !== open?.key ? focused : open;
  if (moment) selects.toggle(moment);
}

/** Whether the element has a use of its own for the key. */
function keeps(target, key) {
  if (target === $("query")) return key !== "ArrowDown";
  if (target.matches("select, input:not([type=checkbox], [type=range])")) return true;
  return key === " " && target.matches("button, [type=checkbox]") && !target.matches(".open, #viewer button");
}

document.addEventListener("keydown", (event) => {
  const key = event.key?.length === 1 ? event.key.toLowerCase() : event.key;
  if (event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey) return;
  if (document.querySelector("dialog[open]") || keeps(event.target, key)) return;
  const action = [...ANYWHERE, ...(viewer.current() ? IN_PLAYER : [])].map((shortcut) => shortcut[2][key]).find(Boolean);
  if (!action) return;
  event.preventDefault();
  action();
});
// Firefox presses a button when Space is let go.
document.addEventListener("keyup", (event) => event.key === " " && viewer.current() && !keeps(event.target, " ") && event.preventDefault());

$("show-keys").addEventListener("click", () => $("keys").showModal());
for (const [keys, meaning] of [...ANYWHERE, ...IN_PLAYER]) {
  $("keys").querySelector("dl").append(make("dt", {}, ...keys.split(" ").map((key) => make("kbd", {}, key))), make("dd", {}, meaning));
}
