// The blinded review of the top tiles, by keyboard.
import { el, fill, get, shortcuts, SYNTHETIC, tell, warning } from "./page.js";
import { save } from "./saving.js";

export async function showPatches(main, signal) {
  const { tiles, synthetic, in_tumour: inTumour, elsewhere } = await get("patches");
  if (signal.aborted) return;
  const keys = shortcuts(signal);
  let place = Math.max(tiles.findIndex((tile) => !tile.answers), 0);
  let answers = tiles[place].answers;

  const go = (step) => {
    place = Math.min(Math.max(place + step, 0), tiles.length - 1);
    answers = tiles[place].answers;
    draw();
  };
  const answer = (given) => () => {
    answers = given();
    draw();
  };
  const questions = (isTumour) => (isTumour ? inTumour : elsewhere);
  const begin = (tumour) => answer(() => Object.fromEntries([["tumour", tumour], ...questions(tumour).map((name) => [name, false])]));
  const keep = () => {
    if (!answers) return tell("Say first whether it is tumour.");
    save({ subject: tiles[place].code, edit: { kind: "rate", answers } });
    tiles[place].answers = answers;
    if (tiles.every((tile) => tile.answers)) tell("Every tile is rated. Next: mastos corrections export.");
    go(1);
  };

  function draw() {
    for (const key of "12345") keys.bind(key, () => {});
    const pressed = (on) => ({ "aria-pressed": String(on) });
    const feature = (name, index) => {
      const title = name.replaceAll("_", " ").replace("tils", "TILs");
      return keys.button(String(index + 1), title, answer(() => ({ ...answers, [name]: !answers[name] })), pressed(answers[name]));
    };
    fill(main, el("div", { class: "desk" },
      el("div", { class: "stage" }, el("img", { src: `patches/${tiles[place].code}`, alt: "The tile" })),
      el("aside", {}, el("div", { class: "panels" },
        el("h1", {}, `Tile ${place + 1} of ${tiles.length}`),
        el("p", { class: "quiet" }, `${tiles[place].code} · ${tiles.filter((tile) => tile.answers).length} rated`),
        synthetic && warning(SYNTHETIC),
        el("h2", {}, "Is it tumour?"),
        el("div", { class: "buttons" },
          keys.button("y", "Yes", begin(true), pressed(answers?.tumour === true)),
          keys.button("n", "No", begin(false), pressed(answers?.tumour === false)),
        ),
        answers && [el("h2", {}, "Mark what is present"), el("div", { class: "buttons column" }, questions(answers.tumour).map(feature))],
        el("h2", {}, "Then"),
        el("div", { class: "buttons column" },
          keys.button("Enter", "Save, and go on", keep, { class: "main" }),
          keys.button("ArrowLeft", "Back, without saving", () => go(-1)),
          keys.button("ArrowRight", "Skip", () => go(1)),
        ),
      )),
    ));
  }
  draw();
}
