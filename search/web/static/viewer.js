// The pane of the open moment: its name, player, trim, evidence and transcript.

import * as address from "./address.js";
import { download, videoUrl } from "./api.js";
import { $, make, setIcon } from "./dom.js";
import { linesOf, scoreBadge, trackLabel, trackOfEvent } from "./evidence.js";
import * as filters from "./filters.js";
import * as moments from "./moments.js";
import * as player from "./player.js";
import * as results from "./results.js";
import { fileName, parentOf, spanText } from "./text.js";
import * as transcript from "./transcript.js";
import * as trim from "./trim.js";

const smallScreen = matchMedia("(max-width: 899px), (max-height: 559px)");

export function open(moment, play = true) {
  if (smallScreen.matches) filters.show(false);
  $("viewer").hidden = false;
  moments.open(moment);
  const path = moment.video ?? "";
  $("title").textContent = fileName(path);
  $("place").textContent = $("place").title = parentOf(path);
  showEvidence(moment.evidence);
  player.open(play);
  trim.fit();
  transcript.refresh();
  results.scrollToCurrent();
  $("screen").scrollIntoView({ block: "nearest" });
}

/** It leaves the address alone, which may already name the next moment. */
export function hide() {
  // A hidden element in full screen would cover the page, and take every click.
  if (document.fullscreenElement) document.exitFullscreen();
  player.close();
  moments.close();
  $("viewer").hidden = true;
}

export function close() {
  const cardButton = results.currentButton();
  hide();
  address.showMoment(null);
  cardButton?.focus();
}

/** A moment has no `evidence` if it came from an address or from the API, and not from a search. */
function showEvidence(evidence) {
  const rows = evidence ? [...eventRows(evidence), ...linesOf(evidence).map(lineRow)] : [];
  $("verdict").replaceChildren(evidence ? scoreBadge(evidence) : "");
  $("details").replaceChildren(...rows);
  $("why-heading").hidden = !rows.length;
}

function eventRows(evidence) {
  const { events } = evidence;
  // A query of one event that was only spoken or written is told by its lines.
  if (events.length === 1 && !evidence.matched.includes("picture")) return [];
  return events.map((event, index) => {
    if (!event.found) return makeRow(event, numbered(event, index, events), notFoundBadge());
    const track = events.length === 1 ? "picture" : trackOfEvent(evidence, event);
    return makeRow(event, numbered(event, index, events), track && trackLabel(track));
  });
}

const numbered = (event, index, events) => (events.length > 1 ? `${index + 1}. ${event.text}` : event.text);
const notFoundBadge = () => make("span", { class: "badge weak" }, "not found");
const lineRow = (line) => makeRow(line, line.text, trackLabel(line.track));

function makeRow(span, text, label) {
  const content = [make("time", {}, spanText(span)), make("span", { dir: "auto" }, text), label];
  return make("li", {}, make("button", { onclick: () => player.playAlone(span) }, ...content));
}

function followMoment() {
  const moment = moments.current();
  if (!moment) return;
  const isSelected = moments.isSelected(moment);
  $("select").setAttribute("aria-pressed", isSelected);
  $("select").querySelector("span").textContent = isSelected ? "Selected" : "Select";
  setIcon($("select"), isSelected ? "tick" : "plus");
  $("piece").hidden = !isSelected;
  address.showMoment(moment);
}

moments.changes.addEventListener("change", followMoment);
$("close").addEventListener("click", close);
$("select").addEventListener("click", () => moments.toggleSelected(moments.current()));
$("piece").addEventListener("click", () => {
  moments.openAnotherPiece();
  $("select").focus();
});
$("clip").addEventListener("click", () => {
  const { video_id, start_s, end_s } = moments.current();
  download($("clip"), "Cutting the clip…", videoUrl(video_id, "clip", { start: start_s, end: end_s }));
});
// After a click with the pointer, Space plays and pauses, and does not press that button again.
$("viewer").addEventListener("click", ({ target, detail: clicks }) => {
  if (clicks > 0 && target.closest("button") && moments.current()) $("screen").focus({ preventScroll: true });
});
