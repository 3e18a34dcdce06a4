// The selects along the bottom of the page, and their way out to an editor.

import { download } from "./api.js";
import { $, counted, fileName, icon, length, make, span, toast } from "./dom.js";
import { dropFrames, showFrame } from "./frames.js";
import * as selects from "./selects.js";

let choose;
let dragged;

export function start(onChoose) {
  choose = onChoose;
  expand(matchMedia("(min-width: 900px)").matches);
  draw();
}

export function mark(key) {
  $("selects").dataset.current = key;
  for (const button of $("selects").querySelectorAll(".open")) button.setAttribute("aria-current", button.dataset.key === key);
}

function draw() {
  const list = selects.all();
  const isLonger = list.length > $("selects").children.length;
  $("tray").hidden = !list.length;
  $("show-selects").querySelector("b").textContent = counted(list.length, "select");
  $("show-selects").querySelector("span").textContent = length(list.reduce((sum, own) => sum + own.end_s - own.start_s, 0));
  dropFrames($("selects"));
  $("selects").replaceChildren(...list.map(item));
  if (isLonger) $("selects").scrollLeft = $("selects").scrollWidth;
  mark($("selects").dataset.current);
}

function item(select, index) {
  const image = make("img", { alt: "", draggable: false });
  const matching = select.events.map((event) => event.at_s).find((at) => select.start_s <= at && at < select.end_s);
  showFrame(image, select.video_id, matching ?? select.start_s);
  const onkeydown = (event) => {
    const step = event.altKey && { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!step) return;
    event.preventDefault();
    selects.move(index, index + step);
    $("selects").children[index + step]?.querySelector(".open").focus();
  };
  const name = fileName(select.video);
  return make(
    "li",
    {
      draggable: true,
      ondragstart: () => (dragged = index),
      ondragend: () => (dragged = undefined),
      ondragover: (event) => event.preventDefault(),
      ondrop: () => selects.move(dragged, index),
    },
    make(
      "button",
      { class: "open", "data-key": select.key, title: select.video, onclick: () => choose(select), onkeydown },
      image,
      make("span", {}, make("b", {}, name), make("small", {}, span(select))),
    ),
    make("button", { class: "remove", "aria-label": `Remove ${name}`, onclick: () => remove([select], `Removed ${name}.`) }, icon("close")),
  );
}

function remove(gone, message) {
  const before = selects.all();
  selects.replace(before.filter((select) => !gone.includes(select)));
  const undo = () => selects.replace([...before, ...selects.all().filter((own) => !before.some(({ key }) => key === own.key))]);
  toast(message, { action: ["Undo", undo] });
}

function expand(isOpen) {
  $("show-selects").setAttribute("aria-expanded", isOpen);
  $("tray").classList.toggle("open", isOpen);
}

function cuts() {
  const own = selects.all().map(({ video_id, start_s, end_s }) => ({ video_id, start_s, end_s }));
  return { cuts: own, handles: Number($("handles").value) };
}

selects.changes.addEventListener("change", draw);
$("show-selects").addEventListener("click", () => expand(!$("tray").classList.contains("open")));
$("clear-selects").addEventListener("click", () => remove(selects.all(), "Cleared the selects."));
$("timeline-file").addEventListener("click", ({ currentTarget }) =>
  download(currentTarget, "Writing the timeline…", "/api/timeline", { json: { ...cuts(), format: $("format").value } }),
);
$("clips-file").addEventListener("click", ({ currentTarget }) => download(currentTarget, "Cutting the clips…", "/api/clips", { json: cuts() }));
for (const id of ["format", "handles"]) {
  $(id).value = localStorage.getItem(id) ?? $(id).value;
  $(id).addEventListener("change", () => localStorage.setItem(id, $(id).value));
}
