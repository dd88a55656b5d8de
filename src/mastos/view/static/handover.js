// A browser keeps its storage by port, and its cookies by host. So unsent edits are copied into cookies, from which a
// restart on another port takes them. The cookies' path is the queue's secret name: no other server is sent them.
import { get } from "./page.js";

// A cookie holds 4,096 bytes, and a browser keeps 180 for a host.
const PART = 3800;
const MOST_PARTS = 120;
const A_YEAR = 365 * 24 * 3600;
const own = `mastos-${location.port}`;

function setPart(queue, name, number, text) {
  document.cookie = `${name}=${text}; path=/waiting/${queue}/${number}; max-age=${text ? A_YEAR : 0}; samesite=strict`;
}

// Makes the cookies hold these entries of the storage. Returns whether they all fit.
export function offer(queue, entries) {
  const text = entries.length ? encodeURIComponent(JSON.stringify(entries)) : "";
  const before = localStorage.getItem(`offered-${queue}`) ?? "";
  if (text.length > PART * MOST_PARTS) return false;
  for (let start = 0; text !== before && start < Math.max(text.length, before.length); start += PART) {
    setPart(queue, own, start / PART, text.slice(start, start + PART));
  }
  if (text) localStorage.setItem(`offered-${queue}`, text);
  else localStorage.removeItem(`offered-${queue}`);
  return true;
}

export const cookiesAt = (queue, number) => get(`/waiting/${queue}/${number}?token=${location.pathname.split("/")[1]}`);

// Moves what waits under other ports into this one's storage.
export async function collect(queue) {
  const parts = {};
  for (let number = 0; ; number++) {
    const others = Object.entries(await cookiesAt(queue, number)).filter(([name]) => name !== own);
    if (!others.length) break;
    for (const [name, text] of others) (parts[name] ??= []).push(text);
  }
  for (const [name, texts] of Object.entries(parts)) {
    for (const [key, body] of JSON.parse(decodeURIComponent(texts.join("")))) localStorage.setItem(key, body);
    texts.forEach((_, number) => setPart(queue, name, number, ""));
  }
}
