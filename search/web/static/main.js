// Starts the page, and says which actions lead to a search.

import * as address from "./address.js";
import { $ } from "./dom.js";
import * as example from "./example.js";
import * as filters from "./filters.js";
import "./folders.js";
import "./keys.js";
import * as library from "./library.js";
import * as marks from "./marks.js";
import * as moments from "./moments.js";
import * as player from "./player.js";
import * as results from "./results.js";
import * as search from "./search.js";
import * as selects from "./selects.js";
import "./tray.js";

function followAddress() {
  filters.fillForm(address.read());
  search.run();
}

/** The grid never changes under someone who is reading it. */
function followLibrary() {
  selects.sync();
  if (!search.hasQuery() || search.isBusy() || library.trouble) return;
  if (results.shownMoments().length) $("refresh").hidden = false;
  else search.refresh();
}

$("form").addEventListener("submit", (event) => {
  event.preventDefault();
  search.submit();
});
filters.changes.addEventListener("change", () => search.submit());
marks.changes.addEventListener("change", search.refresh);
$("clear-marks").addEventListener("click", marks.clear);
example.listen((picture) => search.submitExample({ picture }));
$("example").addEventListener("click", () => {
  search.submit({});
  $("query").focus();
});
$("similar").addEventListener("click", () => search.submitFrame(moments.current().video_id, player.now()));
$("refresh").addEventListener("click", search.refresh);
$("more").addEventListener("click", search.showMore);
library.changes.addEventListener("status", search.showWelcome);
library.changes.addEventListener("change", followLibrary);
addEventListener("popstate", followAddress);

library.poll();
followAddress();
