// The tools of a mammogram: the decision on its mask, and its window.
import { choose, chosen, el, fill, latest } from "./page.js";
import { editButton, toolButtons, undoing } from "./tools.js";

const SLIDING_MS = 120;

export function mammogram(desk) {
  const state = el("p", { id: "mask" });
  const undecided = desk.viewer ? "not yet judged" : "none, as the image cannot be shown. The case can be signed off without it.";
  desk.watchers.push(() => fill(state, `This mask: ${desk.now.pictures[desk.number].mask || undecided}`));
  const tools = [["Escape", "Look", {}], ["d", "Redraw", { drew: (ring) => desk.edit({ kind: "redraw", ring }) }]];
  return el("div", {},
    el("h2", {}, "The mask"),
    state,
    el("div", { class: "buttons" },
      desk.viewer && editButton(desk, "a", "accept", "Accept"),
      editButton(desk, "r", "reject", "Reject"),
      desk.viewer && [toolButtons(desk, tools), editButton(desk, "m", "restore", "Model's mask")],
      desk.keys.button("z", "Undo", () => desk.edit(undoing(desk))),
    ),
    desk.viewer && windowing(desk),
  );
}

// The server applies the window to all the image's grey levels, which run from 0 to 1.
function windowing({ viewer, keys, stage, signal }) {
  const apply = latest(async () => {
    const [middle, half] = [level.valueAsNumber, width.valueAsNumber / 2];
    if (!signal.aborted) viewer.retile(`?low=${middle - half}&high=${middle + half}`);
    await new Promise((resolve) => setTimeout(resolve, SLIDING_MS));
  });
  const slider = (min) => el("input", { type: "range", min, max: 1, step: 0.001, oninput: apply });
  const [level, width] = [slider(0), slider(0.005)];
  const set = (name) => {
    const [low, high] = viewer.size.windows[name];
    [level.value, width.value] = [(low + high) / 2, high - low];
    for (const [own, button] of Object.entries(presets)) button.setAttribute("aria-pressed", own === name);
  };
  const preset = (name) => () => {
    choose("window", name);
    set(name);
    apply();
  };
  const presets = { lesion: keys.button("l", "For the lesion", preset("lesion")), breast: keys.button("b", "For the breast", preset("breast")) };
  const invert = (isOn) => {
    choose("invert", isOn);
    inverted.setAttribute("aria-pressed", stage.classList.toggle("inverted", isOn));
  };
  const inverted = keys.button("i", "Invert", () => invert(!stage.classList.contains("inverted")));
  set(chosen("window", "lesion"));
  invert(chosen("invert", false));
  return el("div", {},
    el("h2", {}, "Window"),
    el("div", { class: "buttons" }, presets.lesion, presets.breast, inverted),
    el("label", { class: "slider" }, "Level", level),
    el("label", { class: "slider" }, "Width", width),
  );
}
