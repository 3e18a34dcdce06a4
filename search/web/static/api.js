// Requests to the server. A failure becomes an Error whose message can be shown.

import { $, make, toast } from "./dom.js";

export const videoUrl = (id, part = "", parameters = {}) =>
  `/api/videos/${encodeURIComponent(id)}${part && `/${part}`}?${new URLSearchParams(parameters)}`;

export async function request(url, { json, ...options } = {}) {
  if (json) options = { method: "POST", body: JSON.stringify(json), headers: { "Content-Type": "application/json" }, ...options };
  const response = await fetch(url, options).catch((error) => {
    throw options.signal?.aborted ? error : new Error("The server does not answer. Is “mamba-vmr serve” still running?");
  });
  if (response.ok) return response;
  if (response.status === 401 && !$("sign-in").open) $("sign-in").showModal();
  const { error = `The server answered ${response.status}.` } = await response.json().catch(() => ({}));
  throw new Error(error);
}

export const get = async (url, options) => (await request(url, options)).json();

/** Saves the answer as a file. Meanwhile `button` is off, and the work can be cancelled. */
export async function download(button, doing, url, options) {
  const work = new AbortController();
  button.disabled = true;
  toast(doing, { action: ["Cancel", () => work.abort()], stays: true });
  try {
    const response = await request(url, { ...options, signal: work.signal });
    const name = decodeURIComponent(response.headers.get("Content-Disposition").split("''")[1]);
    const href = URL.createObjectURL(await response.blob());
    make("a", { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
    toast(`Saved ${name}`);
  } catch (error) {
    if (!work.signal.aborted) toast(error.message);
  }
  button.disabled = false;
}

$("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  const address = new URL(location);
  address.searchParams.set("token", $("token").value.trim().replace(/^.*token=/, ""));
  location.replace(address);
});
$("wrong-token").hidden = !new URLSearchParams(location.search).has("token");
