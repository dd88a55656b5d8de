// The case list.
import { el, fill, get, stateTag, SYNTHETIC, warning } from "./page.js";

const STATES = ["changed since sign-off", "in progress", "to review", "signed off"];

function columnsOf({ aided, kind }) {
  return [
    { title: "Case", by: (c) => c.case_id, show: (c) => el("a", { href: `#${c.key}` }, c.case_id) },
    { title: "Site", by: (c) => c.site },
    { title: "Cohort", by: (c) => (c.cohort === "external" ? "held out" : c.cohort) },
    aided && { title: "Prediction", by: (c) => c.value, show: (c) => c.prediction },
    aided && { title: kind === "ki67" ? "Nearest cut-off" : "Margin", by: (c) => c.margin, show: (c) => c.near },
    aided && { title: "Doubt and flags", by: (c) => -c.doubt, show: (c) => warning(c.flags) },
    { title: "Review", by: (c) => STATES.indexOf(c.state), show: (c) => stateTag(c.state) },
    kind === "ki67" && { title: "Signed score", by: (c) => c.signed?.score, show: (c) => c.state === "signed off" && (c.signed.result || "none") },
  ].filter(Boolean);
}

function sorted(cases, session) {
  const [title, direction] = JSON.parse(sessionStorage.order ?? "null") ?? [session.aided ? "Doubt and flags" : "Case", 1];
  const columns = columnsOf(session);
  const column = columns.find((own) => own.title === title) ?? columns[0];
  const compare = (a, b) => (typeof a === "string" ? a.localeCompare(b, undefined, { numeric: true }) : a - b);
  const order = (a, b) => (a == null || b == null ? (a == null) - (b == null) : direction * compare(a, b));
  return [cases.toSorted((a, b) => order(column.by(a), column.by(b))), column.title, direction];
}

// The next case that is not signed off, in the list's order.
export async function nextCase(key, session) {
  const [cases] = sorted(await get("cases"), session);
  const place = cases.findIndex((own) => own.key === key);
  return [...cases.slice(place + 1), ...cases.slice(0, place)].find((own) => own.state !== "signed off")?.key ?? "";
}

export async function showList(main, session) {
  const cases = await get("cases");
  const columns = columnsOf(session);
  const draw = () => {
    const [rows, by, direction] = sorted(cases, session);
    const header = ({ title }) => {
      const sort = () => {
        sessionStorage.order = JSON.stringify([title, title === by ? -direction : 1]);
        draw();
      };
      const state = title === by && (direction > 0 ? "ascending" : "descending");
      return el("th", { "aria-sort": state }, el("button", { onclick: sort }, title));
    };
    const line = (own) => el("tr", {}, columns.map((column) => el("td", {}, (column.show ?? column.by)(own))));
    const done = cases.filter((own) => own.state === "signed off").length;
    fill(main, el("div", { class: "list" },
      el("h1", {}, `${done} of ${cases.length} cases signed off`),
      warning(session.warning),
      cases.some((own) => own.synthetic) && warning(SYNTHETIC),
      session.kind === "he" && el("p", {}, el("a", { href: "#patches" }, "Blinded review of the top tiles")),
      el("table", {}, el("thead", {}, el("tr", {}, columns.map(header))), el("tbody", {}, rows.map(line))),
    ));
  };
  draw();
}
