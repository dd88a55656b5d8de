// What every view uses. Text reaches the page only as text nodes.

export function el(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  return fill(node, ...children);
}

export function fill(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return node;
}

export class Away extends Error {
  message = "Mastos does not answer. Start mastos view again, and open the address that it prints.";
}

// Resolves to the server's answer. It fails with the server's own sentence, or with `Away`.
export async function get(path, options) {
  const response = await fetch(path, options).catch(() => null);
  const text = await response?.text().catch(() => null);
  // After a restart, the old address is refused.
  if (text == null || response.status === 403) throw new Away();
  if (response.ok) return JSON.parse(text);
  // A tunnel or a proxy may answer with a page of its own.
  if (!response.headers.get("Content-Type")?.startsWith("text/plain")) throw new Away();
  throw Object.assign(new Error(text), { status: response.status });
}

let fading;
export function tell(text) {
  const notice = document.getElementById("notice");
  notice.textContent = text;
  notice.hidden = !text;
  clearTimeout(fading);
  fading = setTimeout(() => (notice.hidden = true), 8000);
}

// For what must not be missed: it stays, whatever page follows, until it is dismissed.
export function warn(...content) {
  const line = el("p", {}, content, " ", el("button", { onclick: () => line.remove() }, "Dismiss"));
  document.getElementById("refusals").append(line);
}

export const warning = (text) => text && el("p", { class: "warning" }, text);
export const SYNTHETIC = "Synthetic data, or a model trained on it.";

// Fills a node only when what it shows has changed, so that a poll neither takes a click away nor ends a selection.
export function refill(node, state, content) {
  const shown = JSON.stringify(state ?? null);
  if (node.shown !== shown) fill(Object.assign(node, { shown }), content());
}

// What a reviewer chose for one case holds for the next.
export const chosen = (name, usual) => JSON.parse(localStorage.getItem(`choice-${name}`)) ?? usual;
export const choose = (name, value) => localStorage.setItem(`choice-${name}`, JSON.stringify(value));

export const stateTag = (state) =>
  el("span", { class: `tag ${{ "signed off": "done", "to review": "" }[state] ?? "open"}` }, state);

// A view's shortcuts, which end with it. A field that takes text keeps its keys.
export function shortcuts(signal) {
  const actions = new Map();
  const press = (event) => {
    if (event.target.matches("textarea, input[type=number], input[type=text]")) return event.key === "Escape" && event.target.blur();
    const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
    const isTheBrowsers = event.altKey || ((event.ctrlKey || event.metaKey) && (key !== "z" || event.shiftKey));
    if (!actions.has(key) || isTheBrowsers || event.repeat) return;
    event.preventDefault();
    event.stopPropagation();
    if (!keys.paused) actions.get(key)();
  };
  addEventListener("keydown", press, { signal, capture: true });
  const bind = (key, action) => {
    actions.set(key, action);
    return el("kbd", {}, { Escape: "Esc", Enter: "↵", ArrowLeft: "←", ArrowRight: "→" }[key] ?? key.toUpperCase());
  };
  const button = (key, title, action, more = {}) => el("button", { onclick: action, ...more }, bind(key, action), title);
  const keys = { bind, button, paused: false };
  return keys;
}

// The header says when the server is away. Any error that is no sentence of the server's is a fault of this page.
export function report(error) {
  if (error instanceof Away) return document.dispatchEvent(new Event("away"));
  tell(sentenceOf(error));
  if (!error.status) reportError(error);
}

export const sentenceOf = (error) => (error.status || error instanceof Away ? error.message : "This page has met a fault. Load it again.");

// Runs `work`, and once more if it was asked for again meanwhile: never two at once, and never a stale last answer.
export function latest(work) {
  let running = false;
  let again = false;
  return async function ask() {
    if (running) return void (again = true);
    running = true;
    try {
      await work();
    } catch (error) {
      report(error);
    } finally {
      running = false;
      if (again) {
        again = false;
        ask();
      }
    }
  };
}
