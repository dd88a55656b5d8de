// Each task's part of a case's page.
import { el, fill, get, latest, percent, tell } from "./page.js";

export const TOOLS = { ki67, mammogram, he: prediction };

function prediction({ now }) {
  return el("div", {}, now.prediction && [el("h2", {}, "The model"), el("h1", {}, now.prediction), el("p", { class: "quiet" }, now.near)]);
}

// Buttons of which one is on. Each tool is [key, title, {clicked} or {drew}].
function toolButtons(desk, tools) {
  const choose = (chosen) => {
    buttons.forEach((button, index) => button.setAttribute("aria-pressed", index === chosen));
    Object.assign(desk, { clicked: null, drew: null }, tools[chosen][2]);
    desk.viewer.draws = Boolean(desk.drew);
    desk.stage.classList.toggle("marking", Boolean(desk.drew || desk.clicked));
  };
  const buttons = tools.map(([key, title], index) => desk.keys.button(key, title, () => choose(index)));
  choose(0);
  return buttons;
}

const undo = (desk) => desk.keys.button("z", "Undo", () => desk.edit({ kind: "undo" }));

function ki67(desk) {
  const { viewer, session } = desk;
  const sampled = el("p", { class: "sampled", hidden: true }, "A sample of the cells is shown. Zoom in to correct them.");
  desk.stage.append(sampled);
  desk.moved = latest(async () => {
    const [left, top, right, bottom] = viewer.box;
    viewer.cells = await get(`${desk.address}/cells?${new URLSearchParams({ left, top, right, bottom })}`);
    sampled.hidden = !viewer.cells.sampled;
    desk.stage.dataset.cells = viewer.cells.cell.length;
    viewer.draw();
  });
  desk.reloaders.push(desk.moved);

  const seesEveryCell = () => {
    const isShown = viewer.cells && !viewer.cells.sampled && viewer.showsCells && viewer.size.mpp / viewer.zoom < 1.5;
    if (!isShown) tell("Zoom in, with the cells shown, until each can be seen.");
    return isShown;
  };
  const onCell = (change) => (x, y) => {
    if (!seesEveryCell()) return;
    const distances = viewer.cells.x.map((own, index) => Math.hypot(own - x, viewer.cells.y[index] - y));
    const index = distances.indexOf(Math.min(...distances));
    if (distances[index] <= Math.max(5 / viewer.size.mpp, 8 / viewer.zoom)) change(index);
    else tell("No counted cell is there.");
  };
  const named = (index) => ({ cell: viewer.cells.cell[index], x: viewer.cells.x[index], y: viewer.cells.y[index] });
  const flip = onCell((index) => {
    const positive = (viewer.cells.positive[index] ^= 1);
    viewer.draw();
    desk.edit({ kind: positive ? "positive" : "negative", ...named(index) });
  });
  const remove = onCell((index) => desk.edit({ kind: "remove", ...named(index) }));
  const add = (positive) => (x, y) => seesEveryCell() && desk.edit({ kind: "add", x, y, positive });
  const region = (kind) => (ring) => desk.edit({ kind, ring });
  const check = () => {
    const [left, top, right, bottom] = viewer.box;
    if (seesEveryCell()) region("check")([[left, top], [right, top], [right, bottom], [left, bottom]]);
  };
  const tools = [
    ["Escape", "Look", {}],
    ["f", "Flip a cell", { clicked: flip }],
    ["p", "Add positive", { clicked: add(true) }],
    ["n", "Add negative", { clicked: add(false) }],
    ["r", "Remove a cell", { clicked: remove }],
    ["x", "Exclude region", { drew: region("exclude") }],
    ["a", "Add region", { drew: region("include") }],
  ];
  const checking = session.aided && desk.keys.button("c", "View checked", check, { title: "Every cell in view is right, and may be trained on" });
  return el("div", {}, score(desk), el("h2", {}, "Correct"), el("div", { class: "buttons" }, toolButtons(desk, tools), undo(desk), checking));
}

function score(desk) {
  const panel = el("div");
  desk.watchers.push(() => {
    const { tally, revision, earlier_model: isEarlier } = desk.now;
    const spot = desk.viewer.layers.get("hot_spot");
    const global = percent((100 * tally.positive) / tally.cells);
    const hot = spot?.revision === revision ? percent(spot.score) : "…";
    const byHotSpot = spot && desk.session.scored_by === "hot_spot" && hot !== "–";
    const before = desk.session.aided && `The model's global score: ${percent((100 * tally.model_positive) / tally.model_cells)}`;
    fill(panel,
      el("h2", {}, spot ? `Ki67, ${byHotSpot ? "hot spot" : "global"}` : "Your own count, if you make one"),
      el("div", { class: "score" }, byHotSpot ? hot : global),
      el("p", { id: "tally" }, `${tally.positive.toLocaleString("en")} positive of ${tally.cells.toLocaleString("en")} cells`),
      spot && el("p", { class: "quiet" }, byHotSpot ? `Global ${global}` : `Hot spot ${hot}`),
      before && el("p", { class: "quiet" }, before),
      isEarlier && el("p", { class: "warning" }, "These are an earlier model's cells, which this review was begun on."),
    );
  });
  return panel;
}

function mammogram(desk) {
  const state = el("p", { id: "mask" });
  let isFramed = false;
  desk.watchers.push(() => {
    fill(state, `This mask: ${desk.now.pictures[desk.number].mask || "not yet judged"}`);
    const points = desk.viewer.layers.get("mask").shapes?.flatMap((shape) => shape.rings.flat());
    if (points?.length && !isFramed && desk.viewer.osd.isOpen()) {
      const [xs, ys] = [0, 1].map((axis) => points.map((point) => point[axis]));
      const room = 22_000 / desk.viewer.size.mpp;
      desk.viewer.show([Math.min(...xs) - room, Math.min(...ys) - room, Math.max(...xs) + room, Math.max(...ys) + room]);
      isFramed = true;
    }
  });
  const tools = [["Escape", "Look", {}], ["d", "Redraw", { drew: (ring) => desk.edit({ kind: "redraw", ring }) }]];
  const decide = (key, kind, title) => desk.keys.button(key, title, () => desk.edit({ kind }));
  return el("div", {},
    prediction(desk),
    el("h2", {}, "The mask"),
    state,
    el("div", { class: "buttons" }, decide("a", "accept", "Accept"), decide("r", "reject", "Reject"), toolButtons(desk, tools), undo(desk)),
  );
}
