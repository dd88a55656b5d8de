// The tools of a Ki67 case.
import { choose, chosen, el, get, latest, refill, tell } from "./page.js";
import { editButton, toolButtons, undoing, unsavedEdits } from "./tools.js";

const LEVELS = ["negligible", "low", "medium", "high"];
const MOVING_MS = 120;

export function ki67(desk) {
  const { viewer, session } = desk;
  if (!viewer) return null;
  const shown = showCells(desk);
  const count = session.aided || session.scored_by === "hot_spot" ? null : weightedCount(desk);

  const seesEveryCell = () => {
    const isShown = viewer.cells && !shown.sampled && viewer.showsCells && viewer.size.mpp / viewer.zoom < 1.5;
    if (!isShown) tell("Zoom in, with the cells shown, until each can be seen.");
    return isShown;
  };
  const nearest = (x, y, reach) => {
    const distance = (cell) => Math.hypot(cell.x - x, cell.y - y);
    return viewer.cells.filter((cell) => distance(cell) <= reach).sort((a, b) => distance(a) - distance(b))[0];
  };
  const edit = (own) => {
    desk.edit(own);
    shown.draw();
  };
  const onCell = (kind) => (x, y) => {
    if (!seesEveryCell()) return;
    const cell = nearest(x, y, Math.max(5 / viewer.size.mpp, 8 / viewer.zoom));
    if (!cell) tell("No counted cell is there.");
    else if (cell.cell == null) tell("That cell is not saved yet. Z undoes it.");
    else edit({ kind: kind(cell), cell: cell.cell, x: cell.x, y: cell.y });
  };
  const add = (positive) => (x, y, { shift }) => {
    if (!seesEveryCell()) return;
    if (nearest(x, y, viewer.size.apart_um / viewer.size.mpp)) return tell("That nucleus is counted already. To change its class, flip it.");
    edit({ kind: "add", x: Number(x.toFixed(1)), y: Number(y.toFixed(1)), positive: positive !== shift, field: count?.field() ?? "" });
  };
  const region = (kind) => (ring) => edit({ kind, ring });
  const check = () => {
    const [left, top, right, bottom] = viewer.box;
    if (seesEveryCell()) region("check")([[left, top], [right, top], [right, bottom], [left, bottom]]);
  };
  const tools = [
    ["Escape", "Look", {}],
    ["f", "Flip a cell", { clicked: onCell((cell) => (cell.positive ? "negative" : "positive")) }],
    ["p", "Add positive", { clicked: add(true) }],
    ["n", "Add negative", { clicked: add(false) }],
    ["r", "Remove a cell", { clicked: onCell(() => "remove") }],
    ["x", "Exclude region", { drew: region("exclude") }],
    ["a", "Add region", { drew: region("include") }],
    session.aided && ["k", "Mark a control", { clicked: (x, y) => edit({ kind: "control", x, y }) }],
  ].filter(Boolean);
  const others = [
    desk.keys.button("z", "Undo", () => edit(undoing(desk))),
    session.aided && desk.keys.button("c", "View checked", check, { title: "Every cell in view is right, and may be trained on" }),
  ];
  const overrule = el("div", {},
    el("p", { class: "quiet" }, "Mark a control (K), exclude what spoils the count (X), or sign it off without a score. If you have checked the cells, and say why in the comment:"),
    el("div", { class: "buttons column" }, session.aided && editButton(desk, "o", "overrule", "Overrule, and use this count")),
  );
  desk.watchers.push(() => (overrule.hidden = Boolean(desk.now.tally || desk.account?.headline)));
  return el("div", {}, overrule, count?.panel, el("h2", {}, "Correct"), el("div", { class: "buttons" }, toolButtons(desk, tools), others));
}

// Keeps the cells in view on the screen, with the edits that are still on their way played over them.
function showCells(desk) {
  const { viewer } = desk;
  const note = el("p", { class: "sampled", hidden: true }, "Only some of the cells are shown. Zoom in to correct them.");
  desk.stage.append(note);
  let saved = [];
  const shown = { sampled: false };
  shown.draw = () => {
    const cells = new Map(saved.map((cell) => [cell.cell, cell]));
    for (const edit of unsavedEdits(desk)) {
      if (edit.kind === "add") cells.set(edit, { ...edit, touched: true });
      else if (edit.kind === "remove") cells.delete(edit.cell);
      else if (cells.has(edit.cell)) cells.set(edit.cell, { ...cells.get(edit.cell), positive: edit.kind === "positive", touched: true });
    }
    viewer.cells = [...cells.values()];
    desk.stage.dataset.cells = cells.size;
    viewer.draw();
  };
  const load = async () => {
    const [left, top, right, bottom] = viewer.box;
    const { sampled, ...columns } = await get(`${desk.address}/cells?${new URLSearchParams({ left, top, right, bottom })}`);
    const { x, y, positive, excluded, touched } = columns;
    saved = columns.cell.map((cell, n) => ({ cell, x: x[n], y: y[n], positive: positive[n], excluded: excluded[n], touched: touched[n] }));
    note.hidden = !(shown.sampled = sampled);
    if (!desk.signal.aborted) shown.draw();
  };
  let isMoving = false;
  const ask = latest(async () => {
    if (desk.signal.aborted) return;
    await load();
    // A view in motion asks with every frame.
    if (isMoving) await new Promise((resolve) => setTimeout(resolve, MOVING_MS));
  });
  desk.moved = () => ask((isMoving = true));
  desk.reloaders.push(() => ask((isMoving = false)));
  return shown;
}

// The International Ki67 Working Group's count: the area at each level of staining, and then four fields of 100 nuclei.
function weightedCount(desk) {
  // A count goes on over the case's slides, so the chosen field and unsent shares outlast this page.
  const [fieldChoice, sharesChoice] = ["field", "shares"].map((name) => `${desk.session.queue}-${desk.now.key}-${name}`);
  const fields = () => desk.now.weighted?.fields ?? [];
  const field = () => (fields().find(({ name }) => name === chosen(fieldChoice)) ?? fields()[0])?.name;
  const count = (name) => {
    choose(fieldChoice, name);
    desk.refresh();
  };
  const goOn = () => fields().length && count(fields()[(fields().findIndex(({ name }) => name === field()) + 1) % fields().length].name);

  const typed = () => Object.fromEntries(LEVELS.map((level, n) => [level, inputs[n].valueAsNumber || 0]));
  const oninput = () => choose(sharesChoice, typed());
  const inputs = LEVELS.map((level) => el("input", { type: "number", min: 0, max: 100, step: "any", "aria-label": level, placeholder: 0, oninput }));
  const estimate = async (shares) => (await desk.edit({ kind: "shares", shares })) && choose(sharesChoice, null);
  const steps = el("div");
  let shown = null;
  desk.watchers.push(() => {
    const { weighted } = desk.now;
    if (shown !== (shown = JSON.stringify(weighted?.shares))) {
      LEVELS.forEach((level, n) => (inputs[n].value = chosen(sharesChoice, weighted?.shares)?.[level] || ""));
    }
    const button = ({ name, cells }) =>
      el("button", { onclick: () => count(name), "aria-pressed": String(name === field()) }, `${name}: ${cells} of ${weighted.full}`);
    refill(steps, [weighted, field()], () => weighted && [
      el("p", { class: "quiet" }, `2. Find a field that is typical of each level, and mark its first ${weighted.full} tumour nuclei, line by line. With N chosen, a click is negative, and Shift and a click positive.`),
      el("div", { class: "buttons", id: "fields" }, weighted.fields.map(button), next, end),
    ]);
  });
  const next = desk.keys.button("g", "Next field", goOn);
  const end = el("button", { onclick: () => estimate({}) }, "Type a score instead");
  const panel = el("details", { open: Boolean(desk.now.weighted || chosen(sharesChoice)) || desk.session.scored_by === "weighted" },
    el("summary", {}, "Weighted global score"),
    el("p", { class: "quiet" }, "1. Look over the whole tumour. What percentage of its area has each level of Ki67?"),
    el("div", { class: "buttons" }, LEVELS.map((level, n) => el("label", {}, inputs[n], ` ${level}`)), el("button", { onclick: () => estimate(typed()) }, "Plan the fields")),
    steps,
  );
  return { panel, field };
}
