// The tools that correct an image.
import { tell } from "./page.js";
import { tab } from "./saving.js";

// Buttons of which one is on. Each tool is [key, title, {clicked} or {drew}], and the first only looks.
export function toolButtons(desk, tools) {
  const choose = (chosen) => {
    const { clicked, drew } = tools[chosen][2];
    buttons.forEach((button, index) => button.setAttribute("aria-pressed", index === chosen));
    // An outline ends its tool, so that the next drag pans.
    const once = (ring) => {
      if (isStroke(ring)) return tell("That is a line. Drag all the way around, or press Esc to pan.");
      choose(0);
      drew(ring.map((point) => point.map((value) => Math.round(10 * value) / 10)));
    };
    Object.assign(desk, { clicked, drew: drew && once });
    desk.viewer.draws = Boolean(drew);
    desk.viewer.forgetClick();
    desk.stage.classList.toggle("marking", Boolean(drew || clicked));
  };
  const buttons = tools.map(([key, title], index) => desk.keys.button(key, title, () => choose(index)));
  choose(0);
  // An outline stays in view until the server has it.
  desk.watchers.push(() => {
    const rings = unsavedEdits(desk).map((edit) => edit.ring).filter(Boolean);
    if (rings.length || desk.viewer.unsaved.length) Object.assign(desk.viewer, { unsaved: rings }).draw();
  });
  return buttons;
}

// Whether a drag ended nearly as far from its start as it went, as one that was meant to pan does.
function isStroke(ring) {
  const apart = (from, to) => Math.hypot(to[0] - from[0], to[1] - from[1]);
  const length = ring.slice(1).reduce((sum, point, index) => sum + apart(ring[index], point), 0);
  return apart(ring[0], ring.at(-1)) > 0.8 * length;
}

// The requests for this image that are still on their way, less those that are undone already.
function unsaved(desk) {
  const own = desk.unsaved().filter(({ subject }) => subject === desk.picture);
  const undone = own.map(({ edit }) => edit.target);
  return own.filter(({ id, edit }) => edit.kind !== "undo" && !undone.includes(id));
}

export const unsavedEdits = (desk) => unsaved(desk).map(({ edit }) => edit);

// An undo names an edit that is still on its way. If that is then refused, no earlier one is undone in its place.
export const undoing = (desk) => ({ kind: "undo", target: unsaved(desk).findLast((own) => own.tab === tab)?.id ?? "" });

export const editButton = (desk, key, kind, title) => desk.keys.button(key, title, () => desk.edit({ kind }));
