// Chooses the view from the address: the list, a case, or the patch review.
import { showCase } from "./case.js";
import { showList } from "./list.js";
import { el, fill, get } from "./page.js";
import { showPatches } from "./patches.js";
import { startSaving } from "./saving.js";

const session = await get("session");
const mode = session.aided ? "" : " · UNAIDED: the model's output is hidden";
document.getElementById("about").textContent = `${session.task} · ${session.reviewer}${mode} · for research use only`;
await startSaving(session.queue);

let leaving;
async function route() {
  leaving?.abort();
  leaving = new AbortController();
  const { signal } = leaving;
  const [key, picture] = location.hash.slice(1).split("/");
  const main = el("main");
  document.querySelector("main").replaceWith(main);
  try {
    if (key === "patches") await showPatches(main, signal);
    else if (key) await showCase(main, session, key, Number(picture ?? 0), signal);
    else await showList(main, session);
  } catch (error) {
    fill(main, el("div", { class: "list" }, el("p", { class: "warning" }, error.message)));
  }
}
addEventListener("hashchange", route);
await route();
