// Requests to the server. A failure becomes an Error whose message can be shown, with the answer's `status`, if any.

import { $, make, toast } from "./dom.js";

const RETRY_MS = 1000;

export const apiUrl = (path, parameters = {}) => `/api/${path}?${new URLSearchParams(parameters)}`;

export function videoUrl(videoId, part = "", parameters = {}) {
  const path = ["videos", encodeURIComponent(videoId), part].filter(Boolean).join("/");
  return apiUrl(path, parameters);
}

/** The options are those of `fetch`, and `json`, which is sent as the body. */
export async function request(url, { json, ...options } = {}) {
  if (json) {
    const headers = { "Content-Type": "application/json" };
    options = { method: "POST", body: JSON.stringify(json), headers, ...options };
  }
  let response;
  try {
    response = await fetch(url, options);
  } catch (error) {
    if (options.signal?.aborted) throw error;
    throw new Error("The server does not answer. Is “mamba-vmr serve” still running?");
  }
  if (response.ok) return response;
  if (response.status === 401 && !$("sign-in").open) $("sign-in").showModal();
  const answer = await response.json().catch(() => ({}));
  const error = new Error(answer.error ?? `The server answered ${response.status}.`);
  error.status = response.status;
  throw error;
}

export async function getJson(url, options) {
  const response = await request(url, options);
  return response.json();
}

/** For what the page cannot start without. */
export async function getUntilAnswered(url) {
  for (;;) {
    try {
      return await getJson(url);
    } catch {
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
  }
}

/** Saves the answer as a file. Meanwhile `button` is off, and the work can be cancelled. */
export async function download(button, progressMessage, url, options) {
  const work = new AbortController();
  button.disabled = true;
  toast(progressMessage, { action: { label: "Cancel", run: () => work.abort() }, stays: true });
  try {
    const response = await request(url, { ...options, signal: work.signal });
    const name = decodeURIComponent(response.headers.get("Content-Disposition").split("''")[1]);
    saveFile(await response.blob(), name);
    const leftOut = JSON.parse(response.headers.get("X-Left-Out") ?? "[]");
    if (leftOut.length) toast(`Saved ${name}. ${leftOutText(leftOut)}`, { action: DISMISS, stays: true });
    else toast(`Saved ${name}`);
  } catch (error) {
    if (!work.signal.aborted) toast(error.message);
  }
  button.disabled = false;
}

const DISMISS = { label: "OK", run: () => {} };

function saveFile(blob, name) {
  const href = URL.createObjectURL(blob);
  make("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function leftOutText(leftOut) {
  const named = leftOut.map(({ number, reason }) => (reason ? `select ${number} (${reason})` : `select ${number}`));
  return `It lacks ${named.join(", ")}.`;
}

$("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  const token = $("token").value.trim().replace(/^.*token=/, ""); // The whole address may have been pasted.
  const address = new URL(location);
  address.searchParams.set("token", token);
  location.replace(address);
});
// The server takes a right token out of the address.
$("wrong-token").hidden = !new URLSearchParams(location.search).has("token");
