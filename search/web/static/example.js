// The example that a search goes by: a picture that is chosen, pasted or dropped, or a frame of the library.

import { $ } from "./dom.js";
import { dropFrames, showFrame } from "./frames.js";

const preview = $("example").querySelector("img");
let previewUrl;

/** `onPicture` is called with each file that the user gives. */
export function listen(onPicture) {
  $("choose-picture").addEventListener("click", () => $("picture").click());
  $("picture").addEventListener("change", () => {
    onPicture($("picture").files[0]);
    $("picture").value = "";
  });
  addEventListener("paste", ({ clipboardData }) => {
    if (clipboardData.files.length) onPicture(clipboardData.files[0]);
  });
  addEventListener("dragover", (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    $("drop").hidden = false;
  });
  addEventListener("dragleave", (event) => {
    if (!event.relatedTarget) $("drop").hidden = true; // It has left the window.
  });
  addEventListener("drop", (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    $("drop").hidden = true;
    onPicture(event.dataTransfer.files[0]);
  });
}

/** Shows the search's example, if it has one, in the query's box. */
export function show(parameters, picture) {
  const hasExample = Boolean(picture) || parameters.has("like_video");
  $("example").hidden = !hasExample;
  $("query").placeholder = hasExample ? "Like this picture. Add words if you like" : "Describe a moment";
  URL.revokeObjectURL(previewUrl);
  dropFrames($("example"));
  preview.removeAttribute("src");
  if (picture) {
    previewUrl = URL.createObjectURL(picture);
    preview.src = previewUrl;
  } else if (hasExample) {
    showFrame(preview, parameters.get("like_video"), Number(parameters.get("like_at")));
  }
}
