// Helpers that the parts of the page share. Users' text only ever becomes text nodes.

export const $ = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
export const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
export const capital = (text) => text[0].toUpperCase() + text.slice(1);

export function clock(seconds, digits = 2) {
  const rounded = Number(seconds.toFixed(digits));
  const [hours, minutes] = [Math.floor(rounded / 3600), Math.floor(rounded / 60) % 60];
  const rest = (rounded % 60).toFixed(digits).padStart(digits ? digits + 3 : 2, "0");
  return hours ? `${hours}:${String(minutes).padStart(2, "0")}:${rest}` : `${minutes}:${rest}`;
}

/** Returns the index of the last of these rising times that is not after `time`. */
export function indexAt(times, time) {
  let [low, high] = [0, times.length - 1];
  while (low < high) {
    const middle = Math.ceil((low + high) / 2);
    if (times[middle] <= time) low = middle;
    else high = middle - 1;
  }
  return low;
}

/** Calls the API, and returns an image as a Blob and anything else as JSON. A refusal is thrown with the server's reason. */
export async function request(path, body) {
  const options = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  // Under the page's own policy, no-referrer, a browser may send "Origin: null", which the server refuses.
  const response = await fetch(`api/${path}`, { ...options, referrerPolicy: "same-origin" }).catch(() => {
    throw new Error("The server has stopped. Start masklet view again.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.headers.get("Content-Type") === "image/jpeg" ? response.blob() : response.json();
}

let hideTimer;

/** Shows a message. With no text, it hides the last one. */
export function say(text, { error = false, lasting = false } = {}) {
  clearTimeout(hideTimer);
  Object.assign($("message"), { textContent: text ? capital(text) : "", className: error ? "error" : "", hidden: !text });
  if (text && !lasting) hideTimer = setTimeout(say, error ? 9000 : 2500);
}

export const complain = (error) => say(error.message, { error: true });
