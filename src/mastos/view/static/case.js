// One case: its picture, its result, its overlays and its history. The `desk` is what all parts of the page share.
import { ki67 } from "./ki67.js";
import { mammogram } from "./mammogram.js";
import { chosen, choose, el, fill, get, latest, refill, sentenceOf, shortcuts, stateTag, SYNTHETIC, warning } from "./page.js";
import { save, waiting } from "./saving.js";
import { signing } from "./signing.js";
import { COLOURS, Viewer } from "./viewer.js";

const TOOLS = { ki67, mammogram };

export async function showCase(main, session, key, asked, signal) {
  const now = await get(`cases/${key}`);
  if (signal.aborted) return;
  const number = now.pictures[asked] ? asked : 0;
  const picture = now.pictures[number].key;
  const desk = { session, now, number, picture, signal, address: `cases/${key}/${picture}`, keys: shortcuts(signal) };
  // Watchers run at each answer of the server, and reloaders when the case has changed.
  Object.assign(desk, { stage: el("div", { class: "stage" }), watchers: [], reloaders: [] });
  desk.refresh = () => desk.watchers.forEach((watcher) => watcher());
  keepUpToDate(desk);
  const panels = el("div", { class: "panels" }, heading(desk));
  const aside = el("aside", {}, panels);
  fill(main, el("div", { class: "desk" }, desk.stage, aside));

  const size = await get(`${desk.address}/size`).catch((error) => void desk.stage.append(warning(sentenceOf(error))));
  if (signal.aborted) return;
  // The picture comes first. What takes the server longer waits for its first tile.
  desk.shown = new Promise((loaded) => {
    if (!size) return loaded();
    const on = { loaded, moved: () => desk.moved?.(), clicked: (...click) => desk.clicked?.(...click), drew: (ring) => desk.drew?.(ring) };
    const [low, high] = size.windows?.[chosen("window", "lesion")] ?? [];
    desk.viewer = new Viewer(desk.stage, desk.address, size, on, signal, size.windows ? `?low=${low}&high=${high}` : "");
  });
  if (size) desk.shown.then(() => (desk.stage.dataset.loaded = true));
  const [result, facts] = account(desk);
  panels.append(...[result, TOOLS[session.kind]?.(desk), size && overlays(desk), facts, history(desk)].filter(Boolean));
  aside.append(signing(desk));
  desk.refresh();
}

function keepUpToDate(desk) {
  const { key } = desk.now;
  const reload = () => desk.reloaders.forEach((reloader) => reloader());
  const update = (now) => {
    // Answers may overtake each other.
    if (desk.signal.aborted || now?.key !== key || now.last < desk.now.last) return;
    const isChanged = now.revision !== desk.now.revision;
    desk.now = now;
    desk.refresh();
    if (isChanged) reload();
  };
  document.addEventListener("saved", ({ detail }) => update(detail.now), { signal: desk.signal });
  const timer = setInterval(latest(async () => update(await get(`cases/${key}`))), 2000);
  desk.signal.addEventListener("abort", () => clearInterval(timer));

  // The corrections of this case that are still on their way.
  desk.unsaved = () => waiting().filter((own) => own.case === key && own.subject !== key);
  // Resolves to true if the server took it.
  desk.edit = async (edit) => {
    const answer = save({ case: key, subject: desk.picture, edit });
    desk.refresh();
    if (await answer) return true;
    desk.refresh();
    reload();
  };
}

function heading(desk) {
  const { now, session } = desk;
  const state = el("div");
  desk.watchers.push(() => {
    const { state: name, signed, warning: said } = desk.now;
    refill(state, [name, signed?.by, said], () => [el("p", {}, stateTag(name), signed && ` by ${signed.by}`), warning(said)]);
  });
  const open = (event) => (location.hash = `${now.key}/${event.target.value}`);
  const options = now.pictures.map((own, index) => el("option", { value: index, selected: index === desk.number }, own.name));
  return el("div", {},
    el("h1", {}, now.case_id),
    options.length > 1 ? el("select", { onchange: open, "aria-label": "Image" }, options) : el("p", { class: "quiet" }, now.pictures[0].name),
    state,
    now.synthetic && warning(SYNTHETIC),
    now.cohort === "external" && session.aided && el("p", { class: "quiet" }, "Held out: its corrections neither train nor judge a model."),
  );
}

// The result and the facts behind it, in the server's words, which are those of the report. No number is made here.
function account(desk) {
  const [result, facts] = [el("div"), el("div")];
  const load = latest(async () => {
    if (desk.session.kind === "ki67") await desk.shown;
    desk.account = await get(`cases/${desk.now.key}/account`);
    desk.refresh();
  });
  desk.reloaders.push(load);
  load();
  desk.watchers.push(() => {
    const { tally, weighted, revision } = desk.now;
    const own = desk.account;
    const isCurrent = own?.revision === revision;
    // A tally comes with each edit. The account of a whole slide takes seconds.
    const isTally = tally && !weighted && (desk.session.scored_by === "global" || !desk.session.aided);
    const headline = isTally ? tally.score || "–" : isCurrent ? own.headline || own.qualifier : "…";
    const qualifier = !desk.session.aided && isTally ? "Your own count, if you make one" : isCurrent && own.headline && own.qualifier;
    result.classList.toggle("stale", desk.unsaved().length > 0);
    facts.classList.toggle("stale", !isCurrent);
    refill(result, [headline, qualifier, tally, own], () => [
      (desk.session.aided || tally) && [el("div", { class: "score" }, headline), el("p", { id: "qualifier" }, qualifier || "\u00a0")],
      tally && !weighted && el("p", { id: "tally" }, `${tally.positive.toLocaleString("en")} positive of ${tally.cells.toLocaleString("en")} cells`),
      own?.warnings.map(warning),
      own?.advice.map((said) => el("p", { class: "quiet" }, said)),
    ]);
    const line = ([title, text]) => [el("dt", {}, title), el("dd", {}, text)];
    refill(facts, own?.facts, () => own?.facts.length > 0 && [el("h2", {}, "Details"), el("dl", {}, own.facts.map(line))]);
  });
  return [result, facts];
}

function overlays(desk) {
  const { viewer, keys, session } = desk;
  const boxes = [];
  const toggle = ({ name, title, colours, on }, set) => {
    const choice = `${session.task}-${name}`;
    const apply = (isOn) => {
      choose(choice, (box.checked = isOn));
      set(isOn);
      viewer.draw();
    };
    const isHeat = colours.length > 2;
    const change = () => {
      // One heat map would hide another.
      if (isHeat && box.checked) for (const other of boxes) if (other.isHeat && other.box !== box) other.apply(false);
      apply(box.checked);
    };
    const box = el("input", { type: "checkbox", checked: chosen(choice, on), onchange: change });
    set(box.checked);
    const key = boxes.push({ box, isHeat, apply }) < 10 && keys.bind(String(boxes.length), () => box.click());
    return el("label", {}, key, box, " ", title, swatch(colours));
  };
  const marks = { name: "cells", title: "Cells: ● positive, ○ negative", colours: [COLOURS.positive, COLOURS.negative], on: true };
  const cells = session.kind === "ki67" && toggle(marks, (on) => (viewer.showsCells = on));
  const others = session.overlays.map((overlay) => {
    const layer = { colours: overlay.colours, greys: overlay.greys };
    const legend = el("div", { class: "legend quiet" });
    viewer.layers.set(overlay.name, layer);
    const load = latest(async () => {
      await desk.shown;
      const { revision } = desk.now;
      if (!layer.on || (overlay.changes ? layer.revision === revision : layer.revision != null)) return;
      Object.assign(layer, { legend: {} }, await get(`${desk.address}/layers/${overlay.name}`), { revision });
      if (layer.picture) await (layer.image = Object.assign(new Image(), { src: layer.picture })).decode();
      fill(legend, Object.entries(layer.legend).map(([name, colour]) => el("span", {}, name, swatch([colour]), " ")));
      viewer.draw();
    });
    desk.reloaders.push(load);
    const set = (on) => {
      layer.on = on;
      desk.stage.classList.toggle("grey", [...viewer.layers.values()].some((own) => own.on && own.greys));
      load();
    };
    return [toggle(overlay, set), legend];
  });
  return el("div", {}, el("h2", {}, "Overlays"), cells, others);
}

function swatch(colours) {
  const sample = el("span", { class: "swatch" });
  sample.style.background = `linear-gradient(90deg, ${colours.length > 1 ? colours : [...colours, ...colours]})`;
  return sample;
}

// Z undoes only this tab's edits. Here any can be undone, whoever made it, and whenever.
function history(desk) {
  const list = el("div");
  const panel = el("details", { class: "history" }, el("summary", {}, "History"), list);
  desk.watchers.push(() => {
    const edits = desk.now.history.filter((own) => own.picture === desk.picture);
    const undo = (own) => el("button", { onclick: () => desk.edit({ kind: "undo", target: own.id }) }, "Undo");
    panel.hidden = !edits.length;
    refill(list, edits, () => edits.map((own) => el("p", {}, `${own.what}, by ${own.by}`, undo(own))));
  });
  return panel;
}
