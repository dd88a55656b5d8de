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

export async function get(path) {
  const response = await fetch(path);
  if (!response.ok) throw new Error(response.status === 403 ? "Open the address that mastos view printed." : await response.text());
  return response.json();
}

let fading;
export function tell(text) {
  const notice = document.getElementById("notice");
  notice.textContent = text.charAt(0).toUpperCase() + text.slice(1);
  notice.hidden = !text;
  clearTimeout(fading);
  fading = setTimeout(() => (notice.hidden = true), 8000);
}

export const percent = (value) => (Number.isFinite(value) ? `${value.toFixed(1)}%` : "–");

export const stateTag = (state) =>
  el("span", { class: `tag ${{ "signed off": "done", "to review": "" }[state] ?? "open"}` }, state);

// A view's shortcuts, which end with it. A field that takes text keeps its keys.
export function shortcuts(signal) {
  const actions = new Map();
  const press = (event) => {
    if (event.target.matches("textarea, input[type=number]")) return event.key === "Escape" && event.target.blur();
    const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
    const isTheBrowsers = event.altKey || ((event.ctrlKey || event.metaKey) && (key !== "z" || event.shiftKey));
    if (!actions.has(key) || isTheBrowsers || event.repeat) return;
    event.preventDefault();
    event.stopPropagation();
    actions.get(key)();
  };
  addEventListener("keydown", press, { signal, capture: true });
  const bind = (key, action) => {
    actions.set(key, action);
    return el("kbd", {}, { Escape: "Esc", Enter: "↵", ArrowLeft: "←", ArrowRight: "→" }[key] ?? key.toUpperCase());
  };
  const button = (key, title, action, more = {}) => el("button", { onclick: action, ...more }, bind(key, action), title);
  return { bind, button };
}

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
      // A TypeError is a server that is away, which the header already says.
      if (!(error instanceof TypeError)) tell(error.message);
    } finally {
      running = false;
      if (again) {
        again = false;
        ask();
      }
    }
  };
}
