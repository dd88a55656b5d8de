// Chooses the view from the address: the list, a case, or the patch review.
import { showCase } from "./case.js";
import { showList } from "./list.js";
import { el, fill, get, report, sentenceOf, warning } from "./page.js";
import { showPatches } from "./patches.js";
import { startSaving } from "./saving.js";

let session;
let leaving;

async function start() {
  const own = await get("session");
  const mode = own.aided ? "" : " · UNAIDED: the model's output is hidden";
  document.getElementById("about").textContent = `${own.task} · ${own.reviewer}${mode} · for research use only`;
  await startSaving(own.queue);
  return own;
}

async function route() {
  leaving?.abort();
  leaving = new AbortController();
  const { signal } = leaving;
  const [key, picture] = location.hash.slice(1).split("/");
  const main = el("main");
  document.querySelector("main").replaceWith(main);
  try {
    const own = await (session ??= start());
    if (key === "patches") await showPatches(main, signal);
    else if (key) await showCase(main, own, key, Number(picture), signal);
    else await showList(main, own);
  } catch (error) {
    fill(main, el("div", { class: "list" }, warning(sentenceOf(error))));
    if (!error.status) report(error);
  }
}
addEventListener("hashchange", route);
await route();
