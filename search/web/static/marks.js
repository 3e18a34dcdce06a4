// The hits that the user has marked right or wrong. They lie in the address, as the API's `like` and `unlike`.

import * as address from "./address.js";

export const RIGHT = "like";
export const WRONG = "unlike";

/** It sends `change` when the user has changed a mark. */
export const changes = new EventTarget();
export const count = (kind) => address.read().getAll(kind).length;
export const isRight = (hit) => address.read().getAll(RIGHT).some((mark) => liesIn(mark, hit));

/** Marks are examples of a picture, so a hit that was only said or written takes none. */
export const canMark = (hit) => hit.matched.includes("picture");

/** Marking a right hit right again takes its mark back. */
export function toggle(hit, kind) {
  const takesBack = kind === RIGHT && isRight(hit);
  const parameters = address.read();
  for (const mark of parameters.getAll(RIGHT)) {
    if (liesIn(mark, hit)) parameters.delete(RIGHT, mark);
  }
  if (!takesBack) parameters.append(kind, `${hit.video_id}@${hit.at_s}`);
  store(parameters);
}

export function clear() {
  const parameters = address.read();
  parameters.delete(RIGHT);
  parameters.delete(WRONG);
  store(parameters);
}

/** Copies the marks of the current search into the `parameters` of the next. */
export function carryOver(parameters) {
  for (const kind of [RIGHT, WRONG]) {
    for (const mark of address.read().getAll(kind)) parameters.append(kind, mark);
  }
}

/** Each change is an entry in the history, so Back undoes it. */
function store(parameters) {
  address.push(parameters, address.droppedPicture());
  changes.dispatchEvent(new Event("change"));
}

function liesIn(mark, hit) {
  const [videoId, at] = mark.split("@");
  return videoId === hit.video_id && hit.start_s <= Number(at) && Number(at) < hit.end_s;
}
