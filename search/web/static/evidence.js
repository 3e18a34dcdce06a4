// How a hit says why it matched, and how sure that is.

import { icon, make } from "./dom.js";

const KINDS = { picture: "Seen", speech: "Said", text: "On screen" };

export const kindLabel = (kind) => make("span", { class: `kind ${kind}` }, icon(kind), KINDS[kind]);

/** The spoken and written lines that support a hit, each with its `kind`. */
export const linesOf = (hit) => [
  ...hit.subtitles.map((line) => ({ ...line, kind: "speech" })),
  ...hit.on_screen.map((line) => ({ ...line, kind: "text" })),
];

/** A weak hit names the evidence that came nearest, even if nothing was found in it. That is no reason. */
export function kindsOf(hit) {
  const isFound = { picture: hit.events.some((event) => event.found), speech: hit.subtitles.length, text: hit.on_screen.length };
  return hit.matched.filter((kind) => !hit.weak || isFound[kind]);
}

export function verdict(hit) {
  const title = "The score, from 0 to 100";
  return make("span", { class: hit.weak ? "badge weak" : "badge", title }, `${hit.weak ? "weak · " : ""}${Math.round(100 * hit.score)}`);
}
