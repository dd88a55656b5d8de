// Each edit waits in the browser's storage until the server has it on disk. Its id makes a second sending harmless.
import { tell } from "./page.js";

const tab = (sessionStorage.tab ??= crypto.randomUUID());
const answers = new Map();
let prefix;
let sending = false;
let made = 0;

const waiting = () => Object.keys(localStorage).filter((key) => key.startsWith(prefix)).sort();

export function startSaving(queue) {
  prefix = `mastos-${queue}-`;
  setInterval(flush, 1000);
  addEventListener("beforeunload", (event) => unsaved() && event.preventDefault());
  return flush();
}

// Resolves to the server's answer, or to null if it refused.
export function save(request) {
  const id = crypto.randomUUID();
  const key = `${prefix}${Date.now()}-${String(made++).padStart(6, "0")}-${id}`;
  localStorage.setItem(key, JSON.stringify({ id, tab, ...request }));
  const answer = new Promise((resolve) => answers.set(key, resolve));
  flush();
  return answer;
}

export const unsaved = () => waiting().filter((key) => !localStorage.getItem(key)?.includes('"kind":"time"')).length;

async function flush() {
  if (sending) return show();
  sending = true;
  let away = false;
  try {
    for (let key; (key = waiting().find((own) => answers.has(own) || isLeftOver(own))); ) {
      show();
      await send(key);
    }
  } catch {
    away = true;
  }
  sending = false;
  show(away);
}

// Of a tab that was closed, or of a server that was stopped.
const isLeftOver = (key) => Date.now() - Number(key.slice(prefix.length).split("-")[0]) > 1500;

async function send(key) {
  const body = localStorage.getItem(key);
  const response = body && (await fetch("events", { method: "POST", headers: { "Content-Type": "application/json" }, body }));
  if (response && !response.ok && [403, 503].includes(response.status)) {
    if (response.status === 503) tell(await response.text());
    throw new Error("not saved");
  }
  if (response && !response.ok) tell(response.status === 422 ? await response.text() : `An edit was not saved (error ${response.status}).`);
  const answer = response?.ok ? await response.json() : null;
  localStorage.removeItem(key);
  answers.get(key)?.(answer);
  answers.delete(key);
}

function show(away = false) {
  const label = document.getElementById("saving");
  const count = unsaved();
  if (count && !away && label.className) return;
  label.className = count && away ? "waiting" : "";
  if (count && away) label.textContent = `${count} not saved yet, and kept in this browser. Start mastos view again, and open its new address.`;
  else label.textContent = count ? "Saving…" : "All saved";
}

// Time counts while this tab has the focus, until a minute has passed without a move or a key.
export function keepTime(caseKey, signal) {
  let seconds = 0;
  let active = performance.now();
  let counted = active;
  const tick = () => {
    const now = performance.now();
    if (document.hasFocus() && now - active < 60_000) seconds += Math.min(now - counted, 2000) / 1000;
    counted = now;
  };
  const send = () => {
    tick();
    if (seconds > 0) save({ case: caseKey, subject: caseKey, edit: { kind: "time", seconds } });
    seconds = 0;
  };
  for (const name of ["pointermove", "pointerdown", "keydown", "wheel"]) {
    addEventListener(name, () => (active = performance.now()), { signal, capture: true, passive: true });
  }
  addEventListener("pagehide", send, { signal });
  const timer = setInterval(() => (seconds >= 10 ? send() : tick()), 500);
  signal.addEventListener("abort", () => {
    clearInterval(timer);
    send();
  });
  return send;
}
