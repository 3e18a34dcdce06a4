// Why a hit was found, and how sure that is.

import { make } from "./dom.js";
import * as tracks from "./tracks.js";

/** The fields of a hit that stay with a moment, also once it is a select. */
export function evidenceOf(hit) {
  const { score, weak, at_s, matched, missing = [], events, lines, relevance } = hit;
  return { score, weak, at_s, matched, missing, events, lines, relevance };
}

/** The spoken and written lines that support a hit, each with the name of its `track`. */
export function linesOf(evidence) {
  return Object.entries(evidence.lines).flatMap(([track, lines]) => lines.map((line) => ({ ...line, track })));
}

/** A weak hit names the track that came nearest, even if nothing was found in it. That is no reason. */
export function supportingTracks(evidence) {
  if (!evidence.weak) return evidence.matched;
  return evidence.matched.filter((name) => {
    if (tracks.named(name).has_lines) return evidence.lines[name]?.length > 0;
    return evidence.events.some((event) => event.found);
  });
}

/** The track of a line in the event's span or, if there is none, the picture. */
export function trackOfEvent(evidence, event) {
  const isInEvent = (line) => {
    const middle = (line.start_s + line.end_s) / 2;
    const holdsBestInstant = line.start_s <= event.at_s && event.at_s <= line.end_s;
    return holdsBestInstant || (event.start_s <= middle && middle < event.end_s);
  };
  return linesOf(evidence).find(isInEvent)?.track ?? evidence.matched.find((name) => !tracks.named(name).has_lines);
}

export function trackLabel(name) {
  return make("span", { class: "kind", "data-track": name }, tracks.iconOf(name), tracks.named(name).verb);
}

export function scoreBadge(evidence) {
  const score = Math.round(100 * evidence.score);
  const title = "The score, from 0 to 100";
  if (evidence.weak) return make("span", { class: "badge weak", title }, `weak · ${score}`);
  return make("span", { class: "badge", title }, String(score));
}
