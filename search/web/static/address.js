// The address holds the query, its filters and the chosen hit, so that reload, Back and a pasted link all work.

import { $, setCount } from "./dom.js";

const FIELDS = ["q", "folder", "after", "before", "exclude"];
const { elements } = $("form");

/** The parameters of the search, as the API names them, and `hit`. */
export function read() {
  if (location.hash.length > 1) {
    history.replaceState(null, "", `/?${new URLSearchParams({ q: decoded(location.hash.slice(1)) })}`);
  }
  const parameters = new URLSearchParams(location.search);
  parameters.delete("token");
  return parameters;
}

/** A dropped picture is too large for an address, so it lies in the history's entry. */
export const droppedPicture = () => history.state?.picture;

export function write(parameters, { picture = droppedPicture(), replace = false } = {}) {
  const address = parameters.size ? `/?${parameters}` : "/";
  const isSame = address === location.pathname + location.search && !picture;
  history[replace || isSame ? "replaceState" : "pushState"]({ picture }, "", address);
}

export function change(name, value) {
  const parameters = read();
  if (value) parameters.set(name, value);
  else parameters.delete(name);
  write(parameters, { replace: true });
}

export function fromForm() {
  const parameters = new URLSearchParams(FIELDS.map((name) => [name, elements[name].value.trim()]).filter(([, value]) => value));
  const kinds = [...elements.in].filter((box) => box.checked).map((box) => box.value);
  if (kinds.length % elements.in.length) parameters.set("in", kinds);
  if (elements.all.checked) parameters.set("all", true);
  return parameters;
}

export function toForm(parameters) {
  for (const name of FIELDS) elements[name].value = parameters.get(name) ?? "";
  for (const box of elements.in) box.checked = parameters.get("in")?.split(",").includes(box.value) ?? true;
  elements.all.checked = parameters.get("all") === "true";
  setCount($("show-filters"), [...fromForm().keys()].filter((name) => name !== "q").length);
}

/** A person may type a `%` that is no escape. */
function decoded(text) {
  return new URLSearchParams(`q=${text.replace(/[&+]/g, encodeURIComponent)}`).get("q");
}
