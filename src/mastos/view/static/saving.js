// Each edit waits in the browser's storage until the server has it on disk. Its id makes a second sending harmless.
import { collect, cookiesAt, offer } from "./handover.js";
import { el, get, latest, report, tell, warn } from "./page.js";

// The name is stored only while the tab loads again, or a duplicated tab would share it.
export const tab = sessionStorage.tab ?? crypto.randomUUID();
delete sessionStorage.tab;
addEventListener("pagehide", () => (sessionStorage.tab = tab));

const LEFT_OVER_MS = 1500;
const answers = new Map();
let queue;
let prefix;
let sending = false;
let isAway = false;
// Why the server cannot save a case's edits just now, as when its image's archive is not mounted.
let held = new Map();
let made = 0;

const keys = () => Object.keys(localStorage).filter((key) => key.startsWith(prefix)).sort();
const entries = () => keys().map((key) => [key, localStorage.getItem(key)]).filter(([, body]) => body);
const age = (key) => Date.now() - Number(key.slice(prefix.length).split("-")[0]);

// The requests that the server has yet to acknowledge, oldest first.
export const waiting = () => entries().map(([, body]) => JSON.parse(body)).filter(({ edit }) => edit.kind !== "time");

export async function startSaving(name) {
  [queue, prefix] = [name, `mastos-${name}-`];
  const gather = latest(async () => {
    await collect(queue);
    await flush();
  });
  setInterval(flush, 1000);
  addEventListener("focus", gather);
  addEventListener("pagehide", () => offer(queue, entries()));
  addEventListener("beforeunload", (event) => (isAway || held.size) && waiting().length && event.preventDefault());
  document.addEventListener("away", () => show((isAway = true)));
  await gather();
}

function enqueue(request) {
  const id = crypto.randomUUID();
  const key = `${prefix}${Date.now()}-${String(made++).padStart(6, "0")}-${id}`;
  localStorage.setItem(key, JSON.stringify({ id, tab, ...request }));
  return key;
}

// Resolves to whether the server took it, or to undefined if another tab sent it.
export function save(request) {
  const answer = new Promise((resolve) => answers.set(enqueue(request), resolve));
  flush();
  return answer;
}

// Keeps each keystroke at once, in place of this tab's last draft of the case. The next second's flush sends it.
export function saveDraft(request) {
  const isEarlier = (own) => own.tab === tab && own.case === request.case && own.edit.kind === "draft";
  const earlier = entries().filter(([, body]) => isEarlier(JSON.parse(body)));
  enqueue(request);
  for (const [key] of earlier) localStorage.removeItem(key);
  show();
}

// Resolves once this tab's edits are saved, refused or held, or the server is found to be away.
export async function allSent() {
  flush();
  while (!isAway && waiting().some((own) => own.tab === tab && !held.has(own.case))) await new Promise((resolve) => setTimeout(resolve, 20));
}

async function flush() {
  show();
  if (sending) return;
  sending = true;
  const stuck = new Map();
  // Another tab's edit that has waited is of a tab that was closed, or of a server that was stopped.
  const isDue = ([key, body]) => (JSON.parse(body).tab === tab || age(key) > LEFT_OVER_MS) && !stuck.has(JSON.parse(body).case);
  try {
    for (let entry; (entry = entries().find(isDue)); ) await send(...entry, stuck);
    if (isAway) isAway = !(await cookiesAt(queue, 0));
  } catch (error) {
    report(error);
  }
  held = stuck;
  for (const key of answers.keys()) if (!localStorage.getItem(key)) settle(key);
  sending = false;
  show();
}

function settle(key, isTaken) {
  localStorage.removeItem(key);
  answers.get(key)?.(isTaken);
  answers.delete(key);
}

async function send(key, body, stuck) {
  const request = JSON.parse(body);
  try {
    const answer = await get("events", { method: "POST", headers: { "Content-Type": "application/json" }, body });
    settle(key, true);
    document.dispatchEvent(new CustomEvent("saved", { detail: answer }));
    if ((answer.said || request.edit.kind === "sign") && request.tab === tab) tell(answer.said);
  } catch (error) {
    if (!error.status) throw error;
    if (error.status === 503) return void stuck.set(request.case, error.message);
    const isWatched = request.tab === tab && age(key) < 2 * LEFT_OVER_MS && location.hash.includes(request.case);
    settle(key, false);
    if (request.edit.kind !== "time") refused(request, error.message, isWatched);
  }
  isAway = false;
}

// A reviewer who has moved on must still learn of it, and get back what they typed.
function refused({ case: key, edit }, reason, isWatched) {
  if (isWatched && edit.kind !== "draft") return tell(reason);
  const what = { sign: "A sign-off", draft: "A comment", rate: "A rating" }[edit.kind] ?? "An edit";
  const typed = [edit.comment, edit.score].filter((own) => own || own === 0).join("; ");
  warn(what, key && [" of ", el("a", { href: `#${key}` }, "this case")], ` was not saved. ${reason}`, typed && ` You had typed: ${typed}`);
}

function show() {
  const label = document.getElementById("saving");
  const count = waiting().length;
  // What is sent at once needs no copy.
  const fits = offer(queue, entries().some(([key]) => isAway || age(key) > LEFT_OVER_MS) ? entries() : []);
  const restart = `Start mastos view again${fits ? "" : ` with --port ${location.port}`}, and open its new address.`;
  label.className = isAway || held.size ? "waiting" : "";
  if (isAway) label.textContent = count ? `${count} not saved yet, and kept in this browser. ${restart}` : `Mastos does not answer. ${restart}`;
  else if (held.size) label.textContent = `${count} not saved yet, and kept in this browser. ${[...held.values()][0]}`;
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
