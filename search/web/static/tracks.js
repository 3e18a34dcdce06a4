// The library's tracks: the kinds of evidence, such as the picture and speech. The server lists them.

import { apiUrl, getUntilAnswered } from "./api.js";
import { $, icon } from "./dom.js";

/** Each has a `name`, a `title`, a `verb` and `has_lines`. It is empty until `loaded`. */
export const all = [];
export const loaded = getUntilAnswered(apiUrl("tracks")).then((tracks) => all.push(...tracks));

/** A stored select may name a track that the server no longer has. */
export const named = (name) => all.find((track) => track.name === name) ?? { name, title: name, verb: name };

export const iconOf = (name) => icon($(`i-${name}`) ? name : "track");
