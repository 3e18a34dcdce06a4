// The address holds the query, its filters, and the open moment with its trim, so that reload, Back and links work.

import * as moments from "./moments.js";

/** The parameters of the search, as the API names them, with `hit` and `trim`. */
export function read() {
  if (location.hash.length > 1) {
    const query = decodeLeniently(location.hash.slice(1)); // A person may type `#a query` after the address.
    history.replaceState(null, "", `/?${new URLSearchParams({ q: query })}`);
  }
  const parameters = new URLSearchParams(location.search);
  parameters.delete("token");
  return parameters;
}

/** A dropped picture is too large for an address, so it lies in the history's entry. */
export const droppedPicture = () => history.state?.picture;

/** Goes to a new search, from which Back returns. */
export function push(parameters, picture) {
  const isSame = toUrl(parameters) === location.pathname + location.search && !picture;
  if (isSame) history.replaceState({ picture }, "", toUrl(parameters));
  else history.pushState({ picture }, "", toUrl(parameters));
}

/** Sets these parameters in place. One without a value is removed. */
export function change(values) {
  const parameters = read();
  const before = toUrl(parameters);
  for (const [name, value] of Object.entries(values)) {
    if (value) parameters.set(name, value);
    else parameters.delete(name);
  }
  if (toUrl(parameters) !== before) history.replaceState(history.state, "", toUrl(parameters));
}

export function showMoment(moment) {
  const trim = moment && moments.isTrimmed(moment) && `${moment.start_s}-${moment.end_s}`;
  change({ hit: moment?.id, trim });
}

const toUrl = (parameters) => (parameters.size ? `/?${parameters}` : "/");

/** Unlike `decodeURIComponent`, it takes a `%` that is no escape. */
function decodeLeniently(text) {
  return new URLSearchParams(`q=${text.replace(/[&+]/g, encodeURIComponent)}`).get("q");
}
