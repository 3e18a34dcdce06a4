// The list of selects. It lies in the browser's storage, so it outlasts a reload and is the same in every tab.

import { toast } from "./dom.js";

const NAME = "selects";
let list = stored();

export const changes = new EventTarget();
export const all = () => list;
export const find = (key) => list.find((select) => select.key === key);
export const has = (moment) => Boolean(find(moment.key));
export const toggle = (moment) => replace(has(moment) ? list.filter((own) => own.key !== moment.key) : [...list, { ...moment }]);
export const update = (moment) => replace(list.map((own) => (own.key === moment.key ? { ...moment } : own)));

export function move(from, to) {
  if (list[from] && list[to]) replace(list.toSpliced(from, 1).toSpliced(to, 0, list[from]));
}

export function replace(selects) {
  list = selects;
  try {
    localStorage.setItem(NAME, JSON.stringify(list));
  } catch {
    toast("The browser cannot store the selects, so they will not outlast this tab.");
  }
  changes.dispatchEvent(new Event("change"));
}

function stored() {
  try {
    return JSON.parse(localStorage.getItem(NAME)) ?? [];
  } catch {
    return [];
  }
}

addEventListener("storage", () => {
  list = stored();
  changes.dispatchEvent(new Event("change"));
});
