// The selects along the bottom of the page, and their way out to an editing program.

import { apiUrl, download, getUntilAnswered } from "./api.js";
import { $, icon, make, showText, toast } from "./dom.js";
import { dropFrames, showFrame } from "./frames.js";
import * as moments from "./moments.js";
import * as selects from "./selects.js";
import { counted, fileName, lengthText, spanText } from "./text.js";
import * as viewer from "./viewer.js";

const strip = $("selects");
let draggedId = null;
let drawn = ""; // the selects that are on the page, as JSON

const nameOf = (select) => select.name || (select.video ? fileName(select.video) : "Unknown video");
const buttonOf = (id) => [...strip.querySelectorAll(".open")].find((button) => button.dataset.id === id);

function draw() {
  const list = selects.all();
  const seconds = list.reduce((sum, select) => sum + select.end_s - select.start_s, 0);
  const problems = list.filter((select) => select.problem).length;
  const failure = selects.lastFailure();
  const hasOtherLists = selects.listNames().length > 1;
  $("tray").hidden = !list.length && !hasOtherLists && !failure;
  $("tray").setAttribute("aria-busy", selects.hasUnsaved());
  $("show-selects").querySelector("b").textContent = counted(list.length, "select");
  $("show-selects").querySelector("span").textContent = lengthText(seconds);
  showText($("show-selects").querySelector(".count"), problems && `${problems} unusable`);
  showText($("selects-error"), failure && selects.hasUnsaved() ? `Not saved yet. ${failure}` : failure);
  for (const id of ["timeline-file", "clips-file", "clear-selects"]) $(id).hidden = !list.length;
  drawListNames();
  drawSelects(list);
  for (const button of strip.querySelectorAll(".open")) {
    button.setAttribute("aria-current", button.dataset.id === moments.current()?.id);
  }
}

function drawListNames() {
  const names = selects.listNames();
  const shownNames = [...$("list").options].map((option) => option.value);
  if (JSON.stringify(names) !== JSON.stringify(shownNames)) {
    $("list").replaceChildren(...names.map((name) => make("option", { value: name }, name)));
  }
  $("list").value = selects.currentList();
}

/** Only after a change, or an answer of the server would interrupt a drag or a click. */
function drawSelects(list) {
  const wanted = JSON.stringify(list.map((s) => [s.id, s.video, nameOf(s), s.start_s, s.end_s, s.problem ?? null]));
  if (wanted === drawn) return;
  drawn = wanted;
  const hasGrown = list.length > strip.children.length;
  const focusedId = strip.contains(document.activeElement) && document.activeElement.dataset.id;
  dropFrames(strip);
  strip.replaceChildren(...list.map(makeItem));
  if (hasGrown) strip.scrollLeft = strip.scrollWidth;
  buttonOf(focusedId)?.focus();
}

function makeItem(select, position) {
  const { id, problem } = select;
  const image = make("img", { alt: "", draggable: false });
  if (!problem) showFrame(image, select.video_id, moments.posterTime(select));
  const openButton = make(
    "button",
    {
      class: "open",
      "data-id": id,
      title: [select.video, problem].filter(Boolean).join("\n"),
      onclick: () => viewer.open(selects.find(id)),
      onkeydown: (event) => moveByKey(event, id, position),
    },
    image,
    make(
      "span",
      {},
      make("b", {}, nameOf(select)),
      problem ? make("small", { class: "error" }, problem) : make("small", {}, spanText(select)),
    ),
  );
  const onclick = () => remove([select], `Removed ${nameOf(select)}.`);
  const removeButton = make("button", { class: "remove", "aria-label": `Remove ${nameOf(select)}`, onclick });
  removeButton.append(icon("close"));
  const dragging = {
    draggable: true,
    ondragstart: () => (draggedId = id),
    ondragend: () => (draggedId = null),
    ondragover: (event) => event.preventDefault(),
    ondrop: () => draggedId && selects.move(draggedId, position),
  };
  return make("li", { class: problem ? "unusable" : "", ...dragging }, openButton, removeButton);
}

function moveByKey(event, id, position) {
  const direction = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (!event.altKey || !direction) return;
  event.preventDefault();
  if (selects.all()[position + direction]) selects.move(id, position + direction);
}

function remove(removed, message) {
  const undo = moments.unselect(removed);
  toast(message, { action: { label: "Undo", run: undo } });
}

function expand(isExpanded) {
  $("show-selects").setAttribute("aria-expanded", isExpanded);
  $("tray").classList.toggle("open", isExpanded);
}

/** Exactly what the tray shows, whether or not the server has stored it yet. */
function exportRequest() {
  const cuts = selects.all().map(({ video_id, video, start_s, end_s, name }) => {
    return { video_id, video, start_s, end_s, name };
  });
  return { cuts, handles: Number($("handles").value), name: selects.currentList() };
}

async function offerPrograms() {
  const programs = await getUntilAnswered(apiUrl("programs"));
  const options = programs.map(({ name, title, formats: [format] }) => {
    return make("option", { value: name, "data-program": name, "data-format": format }, `${title} (.${format})`);
  });
  $("format").prepend(...options);
  // Release 0.2 remembered a format, and not a program.
  const remembered = localStorage.getItem("format");
  const all = [...$("format").options];
  const chosen = all.find(({ value }) => value === remembered) ?? all.find((o) => o.dataset.format === remembered);
  (chosen ?? all[0]).selected = true;
}

moments.changes.addEventListener("change", draw);
$("show-selects").addEventListener("click", () => expand(!$("tray").classList.contains("open")));
$("clear-selects").addEventListener("click", () => remove(selects.all(), "Cleared the selects."));
$("list").addEventListener("change", () => selects.switchTo($("list").value));
$("new-list").addEventListener("click", () => {
  $("list-name").value = "";
  $("name-list").showModal();
});
$("name-list").addEventListener("submit", () => selects.switchTo($("list-name").value.trim()));
$("cancel-list").addEventListener("click", () => $("name-list").close());
$("timeline-file").addEventListener("click", () => {
  const { program, format } = $("format").selectedOptions[0].dataset;
  const json = { ...exportRequest(), program, format };
  download($("timeline-file"), "Writing the timeline…", apiUrl("timeline"), { json });
});
$("clips-file").addEventListener("click", () => {
  download($("clips-file"), "Cutting the clips…", apiUrl("clips"), { json: exportRequest() });
});
for (const id of ["format", "handles"]) {
  $(id).addEventListener("change", () => localStorage.setItem(id, $(id).value));
}
$("handles").value = localStorage.getItem("handles") ?? 0;
expand(matchMedia("(min-width: 900px) and (min-height: 560px)").matches);
offerPrograms();
