// The comment, an unaided score and the sign-off. Every keystroke is saved as a draft.
import { nextCase } from "./list.js";
import { el, refill, sentenceOf, tell, warning } from "./page.js";
import { allSent, keepTime, save, saveDraft, tab, waiting } from "./saving.js";

export function signing(desk) {
  const { session, keys } = desk;
  const { key } = desk.now;
  const sendTime = keepTime(key, desk.signal);
  const text = typedText(desk);
  const asksScore = session.kind === "ki67" && !session.aided;
  const way = { global: "global", hot_spot: "hot-spot", weighted: "weighted global" }[session.scored_by];
  const scoreLine = el("p", {}, el("label", {}, `Your ${way} score, % `, text.score));

  let signed = Promise.resolve(true);
  const sign = () => {
    const written = scoreLine.hidden ? "" : text.score.value.replace(",", ".").replace("%", "").trim();
    if (written && !(/^\d*\.?\d+$/.test(written) && Number(written) <= 100)) {
      signed = Promise.resolve(false);
      return tell("Your score must be a number from 0 to 100.");
    }
    sendTime();
    // It waits its turn behind this tab's edits, and is refused if one of them is.
    const after = desk.unsaved().filter((own) => own.tab === tab).map((own) => own.id);
    const seen = { revision: desk.now.revision, answer: desk.now.answer, after };
    signed = save({ case: key, subject: key, edit: { kind: "sign", ...seen, ...text.signing(), score: written ? Number(written) : null } });
  };
  const next = async () => {
    // A key that is meant for the next case must not change this one.
    keys.paused = true;
    try {
      const isWaiting = () => waiting().some((own) => own.tab === tab && own.case === key && own.edit.kind === "sign");
      const wasWaiting = isWaiting();
      await allSent();
      const following = await nextCase(key, session);
      // A sign-off that has just been refused keeps the reviewer here, once.
      if (!isWaiting() && (await signed) === false && (wasWaiting || !document.getElementById("notice").hidden)) signed = Promise.resolve(true);
      else if (!desk.signal.aborted) location.hash = following;
    } catch (error) {
      tell(sentenceOf(error));
    } finally {
      keys.paused = false;
    }
  };

  const report = el("div");
  desk.watchers.push(() => {
    const { state, signed: last, weighted } = desk.now;
    const stands = state === "signed off";
    const isUnsigned = stands && desk.now.drafts.some((own) => own.comment !== last.comment || (asksScore && Number(own.score) !== last.score));
    scoreLine.hidden = !asksScore || Boolean(weighted);
    const link = () => el("a", { href: `cases/${key}/report`, target: "_blank" }, stands ? "Printable report" : "The earlier report");
    refill(report, [stands, last, isUnsigned], () => last && [
      el("p", {}, stands && last.result && `Signed as ${last.result}. `, link()),
      last.comment && last.by !== session.reviewer && el("p", { class: "quiet" }, `${last.by} wrote: “${last.comment}”`),
      stands && !last.is_of_this_model && el("p", { class: "quiet" }, "It was signed on an earlier model's output."),
      isUnsigned && warning("What you typed since is kept, but is not signed."),
    ]);
  });
  return el("div", { class: "signing" },
    scoreLine,
    text.comment,
    text.others,
    el("div", { class: "buttons" }, keys.button("s", "Sign off", sign, { class: "main" }), keys.button(".", "Next case", next)),
    report,
  );
}

// The fields follow the reviewer's latest draft from any tab, until they type here. Then no other text replaces theirs.
function typedText(desk) {
  const { key } = desk.now;
  let isTyped = false;
  let replaces = [];
  const keep = () => {
    isTyped = true;
    saveDraft({ case: key, subject: key, edit: { kind: "draft", comment: comment.value, score: score.value, replaces } });
  };
  const score = el("input", { type: "text", inputmode: "decimal", maxlength: 20, id: "own-score", oninput: keep });
  const comment = el("textarea", { rows: 2, maxlength: 5000, placeholder: "Comment", "aria-label": "Comment", oninput: keep });
  const others = el("div");

  const take = (draft) => {
    comment.value = [comment.value, draft.comment].filter(Boolean).join("\n").slice(0, comment.maxLength);
    score.value = draft.score || score.value;
    replaces = [...replaces, draft.id];
    keep();
    desk.refresh();
  };
  desk.watchers.push(() => {
    const { drafts, signed } = desk.now;
    if (!isTyped) {
      const unsent = waiting().findLast((own) => own.case === key && own.tab === tab && "comment" in own.edit)?.edit;
      const shown = unsent ?? drafts.find((own) => own.tab === tab) ?? drafts.at(-1) ?? (signed?.by === desk.session.reviewer ? signed : {});
      replaces = [...(shown.replaces ?? []), shown.id].filter(Boolean);
      for (const [field, value] of [[comment, shown.comment], [score, desk.session.aided ? "" : shown.score]]) {
        if (field.value !== String(value ?? "")) field.value = value ?? "";
      }
    }
    const rest = drafts.filter((own) => own.tab !== tab && !replaces.includes(own.id) && (own.comment || own.score));
    const quoted = (own) => [own.comment, own.score && `${own.score}%`].filter(Boolean).join("; ");
    refill(others, rest, () => rest.map((own) => warning([`From another tab: “${quoted(own)}” `, el("button", { onclick: () => take(own) }, "Take it")])));
  });
  return { score, comment, others, signing: () => ({ comment: comment.value, replaces }) };
}
