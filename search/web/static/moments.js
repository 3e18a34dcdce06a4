// The one model of a moment, which the cards, the player, the tray and the address all show.
//
// A moment has an `id`, a `video_id`, a `video`, a `start_s`, an `end_s` and the `evidence` that found it. A select is
// a moment in the current list. The id holds the span that the search gave, so it stays the same through any trim.
// Nobody keeps a span of their own: `latest` gives the select's, or else the last trim's.

import { toast } from "./dom.js";
import { evidenceOf } from "./evidence.js";
import * as selects from "./selects.js";
import { spanText } from "./text.js";

const TRIMS_KEPT = 500;

let trims = readTrims(); // by id, in the browser's storage, so that every tab has them
let opened = null;
let earlierSpans = []; // of the open select, since it was opened or selected

/** It sends `change` when a moment is opened, trimmed, selected or unselected, also in another tab. */
export const changes = new EventTarget();

export function fromHit(hit) {
  const { video_id, video, start_s, end_s, duration_s } = hit;
  const id = `${video_id}@${start_s}-${end_s}`;
  return { id, video_id, video, start_s, end_s, duration_s, evidence: evidenceOf(hit) };
}

/** The `video_id` and the untrimmed span in an id, or null if it is none of ours. */
export function parseId(id) {
  const match = /^(.+)@([\d.]+)-([\d.]+)(~\w+)?$/.exec(id);
  const span = match && parseSpan(`${match[2]}-${match[3]}`);
  return span && { video_id: match[1], ...span };
}

export function parseSpan(text) {
  const [start_s, end_s] = text.split("-").map(Number);
  return start_s >= 0 && end_s > start_s ? { start_s, end_s } : null;
}

/** A further piece of a hit has the hit's id, a `~` and a name of its own. */
export const hitIdOf = (id) => id.split("~")[0];

export function latest(moment) {
  const select = selects.find(moment.id);
  const { start_s, end_s } = select ?? trims.get(moment.id) ?? moment;
  return { ...moment, start_s, end_s, name: select?.name ?? moment.name };
}

export function isTrimmed(moment) {
  const untrimmed = parseId(moment.id);
  return Boolean(untrimmed) && (untrimmed.start_s !== moment.start_s || untrimmed.end_s !== moment.end_s);
}

export const isSelected = (moment) => Boolean(selects.find(moment.id));

/** The time of the frame that stands for a moment. */
export function posterTime({ start_s, end_s, evidence }) {
  const candidates = [evidence?.at_s, ...(evidence?.events ?? []).map((event) => event.at_s)];
  return candidates.find((at) => Number.isFinite(at) && start_s <= at && at < end_s) ?? (start_s + end_s) / 2;
}

/** The moment in the player, or null. */
export const current = () => opened && latest(opened);

export function open(moment) {
  opened = moment;
  earlierSpans = [];
  announce();
}

export const close = () => open(null);

/** An address may hold an older trim than this browser or the list does, and then it changes nothing. */
export function adoptTrim(id, span) {
  if (!trims.has(id)) storeTrim(id, span);
}

/** Trims the open moment. If that leaves nothing of a select, the select stays, and the new span is another piece. */
export function trim(span) {
  const moment = current();
  if (isSelected(moment)) earlierSpans.push({ start_s: moment.start_s, end_s: moment.end_s });
  const abandoned = isSelected(moment) && earlierSpans.findLast((earlier) => !overlap(earlier, span));
  if (!abandoned) return setSpan(moment, span);
  setSpan(moment, abandoned);
  openAnotherPiece(span);
  toast(`This is another piece. The select stays at ${spanText(abandoned)}.`);
}

export function untrim() {
  const { start_s, end_s } = parseId(opened.id);
  earlierSpans = [];
  setSpan(current(), { start_s, end_s });
}

/** A new moment from the same hit, which can be trimmed and selected beside the open one. */
export function openAnotherPiece({ start_s, end_s } = current()) {
  const id = `${hitIdOf(opened.id)}~${Math.random().toString(36).slice(2, 8)}`;
  storeTrim(id, { start_s, end_s });
  open({ ...opened, id, start_s, end_s });
}

export function toggleSelected(moment) {
  earlierSpans = [];
  if (isSelected(moment)) unselect([moment]);
  else selects.put(latest(moment));
}

/** Returns a function that puts these back in their places, and undoes nothing else. */
export function unselect(moments) {
  const list = selects.currentList();
  const ids = selects.all().map((select) => select.id);
  const removed = moments.map((moment) => ({ moment: selects.find(moment.id), position: ids.indexOf(moment.id) }));
  for (const { moment } of removed) {
    if (isTrimmed(moment) || trims.has(moment.id)) storeTrim(moment.id, moment); // Another browser may have made it.
    selects.remove(moment.id);
  }
  return async () => {
    if (selects.currentList() !== list) await selects.switchTo(list);
    for (const { moment, position } of removed) {
      if (!isSelected(moment)) selects.put(latest(moment), position);
    }
  };
}

const overlap = (one, other) => one.start_s < other.end_s && other.start_s < one.end_s;

function setSpan(moment, span) {
  storeTrim(moment.id, span);
  if (isSelected(moment)) selects.put({ ...selects.find(moment.id), ...span });
  else announce();
}

function readTrims() {
  return new Map(JSON.parse(localStorage.getItem("trims") ?? "[]"));
}

function storeTrim(id, { start_s, end_s }) {
  trims.delete(id); // So that it comes last, among the newest.
  trims.set(id, { start_s, end_s });
  try {
    localStorage.setItem("trims", JSON.stringify([...trims].slice(-TRIMS_KEPT)));
  } catch {
    // The storage is full. The address still holds the trim.
  }
}

function announce() {
  changes.dispatchEvent(new Event("change"));
}

selects.changes.addEventListener("change", announce);
addEventListener("storage", ({ key }) => {
  if (key !== "trims") return;
  trims = readTrims();
  announce();
});
