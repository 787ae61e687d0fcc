// A review item's message.

import { h, key, label, marked, notice, put } from "../dom.js";
import { why } from "../path.js";
import { count, span, when } from "../words.js";

const AT_FIRST = 20_000;

// While it is veiled, none of the sender's words are in the page, so a screen reader does not speak them either.
export function messageCard(item, veiled, toggleVeil) {
  const { decision } = item;
  const age = Math.max((Date.now() - Date.parse(item.accepted_at)) / 1000, 0);
  const special = item.appeal ? "Appeal" : item.audit && "Random audit";
  const chip = special ? h("span.chip.escalated", special) : h("span.chip.review", decision ? why(decision) : item.status);
  const origin = h("span.muted.origin", h("bdi", `#${item.id}`), h("span", age < 60 ? "just now" : `${span(age)} ago`));
  const veil = toggleVeil && h("button", { onclick: toggleVeil }, veiled ? "Show the post" : "Hide the post", key("V"));
  return h(
    "article.card.message",
    { "aria-label": "Message" },
    h(".line", chip, origin),
    !item.latest && notice("review", "The sender has edited this since. Your verdict is for the text below."),
    item.appeal && history(item, veiled),
    decision?.detail && notice("review", decision.detail),
    decision?.rule && decision.outcome === "review" && notice("plain", `Held by the rule ${decision.rule}.`),
    decision?.unread > 0 && notice("plain", `No model read ${count(decision.unread)} characters of this.`),
    veiled ? h(".veil", h("p.muted", "This post may be offensive."), veil) : contents(item, veil),
  );
}

// What the router and the reviewers have said. Notes may quote the post, so they are veiled with it.
export function history({ decision, overruled = [], verdict, appeal }, veiled) {
  const named = (name) => (name === null ? "none of the labels" : label(name));
  const note = (it) => it.note && !veiled && h("q", { dir: "auto" }, it.note);
  const routed = { allow: "Allowed it", block: ["Blocked it as ", named(decision.label)] }[decision.action];
  const rows = [
    ["The router", routed ?? (decision.label === null ? "Left it to a person" : named(decision.label))],
    ...[...overruled, verdict].filter(Boolean).map((it) => [it.reviewer ?? "A reviewer", [named(it.label), h("span.muted", ` on ${when(it.at)}`), it !== verdict && " (overruled)", note(it)]]),
    appeal && ["Appealed", [when(appeal.at), note(appeal)]],
  ];
  return h("dl.facts.history", rows.filter(Boolean).map(([who, what]) => [h("dt", h("bdi", who)), h("dd", what)]));
}

function contents(item, veil) {
  const because = item.decision?.because;
  const body = h(".text", { dir: "auto", tabindex: 0, role: "region", "aria-label": "The text" });
  const write = (text, most = AT_FIRST) =>
    put(
      body,
      text.trim() ? marked(text.slice(0, most), because) : h("span.muted", "There is no text."),
      text.length > most && h("p", h("button", { onclick: () => write(text, Infinity) }, `Show all ${count(text.length)} characters`)),
    );
  let original = false;
  function onclick({ currentTarget }) {
    original = !original;
    write(original ? (item.readable ?? item.text) : item.cleaned);
    put(currentTarget, original ? "Show only the request" : "Show it as sent");
  }
  write(item.cleaned ?? item.text);
  const details = Object.entries(item.metadata).slice(0, 20).map(([name, value]) => {
    const written = typeof value === "string" ? value : JSON.stringify(value);
    return [h("dt", name.slice(0, 100)), h("dd", { dir: "auto" }, written.slice(0, 300))];
  });
  return [
    item.subject && h("h2", { dir: "auto" }, marked(item.subject.slice(0, 1000), because)),
    body,
    (veil || item.cleaned != null) && h(".actions", veil, item.cleaned != null && h("button", { onclick }, "Show it as sent")),
    details.length > 0 && h("dl.facts", details),
  ];
}
