// One message beside the controls that judge it, as the Review and Find pages show it.

import { labelControls, tagControls } from "./choices.js";
import { h, key, notice } from "../dom.js";
import { messageCard } from "./message.js";
import { moderatorControls } from "./moderator.js";
import { outputForm } from "../outputs.js";
import { labelSearch } from "../search.js";
import { newToken, reviewerName } from "./verdicts.js";

function noteBox() {
  const onkeydown = (event) => {
    if (!["Enter", "Escape"].includes(event.key) || event.isComposing) return;
    event.preventDefault();
    event.target.closest("main").focus({ preventScroll: true });
  };
  return h("input", { maxlength: 2000, dir: "auto", placeholder: "Note, if any", "aria-label": "Note", onkeydown });
}

// An item with its inputs. They outlast a redraw, and so does what was typed into them.
export function take(shared, item, judge) {
  const veiled = "moderation" in shared.policy;
  const search = veiled || shared.policy.tags_alone ? null : labelSearch(shared, judge);
  return { item, veiled, search, note: noteBox(), form: outputForm(shared.policy, item.decision), token: newToken() };
}

export function verdictBody(shared, { item, form, note, token, lease }, label) {
  return { label, lease, token, reviewer: reviewerName(shared), outputs: form.answers, note: note.value.trim() || null, overrule: item.verdict !== null };
}

// The message's card and the verdict's. `more` are the page's own buttons.
export function deskCards({ policy }, held, judge, redraw, shortcuts, more) {
  const moderates = "moderation" in policy;
  function toggleVeil() {
    held.veiled = !held.veiled;
    held.card = null;
    redraw();
  }
  if (moderates) shortcuts.set("v", toggleVeil).set("n", () => held.note.focus());
  if (held.veiled) shortcuts.set("enter", toggleVeil);
  const { controls, actions } = (moderates ? moderatorControls : policy.tags_alone ? tagControls : labelControls)(policy, held, judge, shortcuts);
  held.card ??= messageCard(held.item, held.veiled, moderates && toggleVeil);
  held.search?.find();
  const verdict = h(
    "section.card.verdict",
    { "aria-label": "Your verdict" },
    controls,
    h(".box", held.note, moderates && [key("N"), key("Esc")]),
    h(".actions", actions, more),
    held.item.verdict && notice("review", "This has a verdict already. Yours overrules it, and both are kept."),
  );
  return [held.card, verdict];
}
