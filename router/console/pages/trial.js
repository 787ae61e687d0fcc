// The Try page: one message's path through the cascade.

import { call } from "../api.js";
import { card, field, h, key, label, marked, meter, notice, put } from "../dom.js";
import { outputFacts } from "../outputs.js";
import { SUGGESTED, suggestion } from "../suggestions.js";
import { count, percent, reason, span } from "../words.js";

export function trial(main, shared) {
  const subject = h("input", { dir: "auto" });
  const text = h("textarea", { rows: 6, required: true, dir: "auto" });
  const path = h(".stack", { "aria-live": "polite" }, h(".card.empty", h("p.muted", "Its path through the cascade appears here.")));
  let turn = 0;

  async function onsubmit(event) {
    event.preventDefault();
    const mine = ++turn;
    const body = { text: text.value, subject: subject.value || null };
    const query = { trial: true, text: true, explain: true, examples: !("moderation" in shared.policy) };
    path.ariaBusy = "true";
    const decision = await call("POST", "v1/route", { body, query }).catch((error) => error);
    if (mine !== turn) return;
    path.ariaBusy = null;
    if (decision instanceof Error) {
      put(path, notice("bad", decision.message));
      return;
    }
    const rows = decision.candidates.slice(0, SUGGESTED).map((each, at) => suggestion(shared.policy, each, !at));
    const outputs = outputFacts(decision);
    put(
      path,
      card("Path", h("ol.path", steps(shared.policy, decision))),
      outputs && card("Fields and tags", outputs),
      rows.length > 0 && card("Candidates", h(".candidates", rows)),
    );
  }

  const onkeydown = (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && form.requestSubmit();
  const submit = h(".actions", h("button.primary", "Route it", key("Ctrl ↵")));
  const form = h("form.card", { onsubmit, onkeydown }, field("Message", text), field("Subject, if any", subject), submit);
  const about = h("span.muted", "Nothing here is stored or counted.");
  put(main, h(".heading", h("h1", "Try"), about), h(".trial", form, path));
  text.focus();
}

const step = (tone, title, aside, ...parts) => h(`li.${tone}`, h(".line", h("b", title), h("span.muted", aside)), parts);

function steps(policy, decision) {
  const decided = decision.outcome === "decided";
  const tone = decided ? "decided" : "review";
  const unread = decision.unread > 0 && `${count(decision.unread)} characters unread`;
  const tiers = decision.trace.map((each, at) => {
    const own = at === decision.trace.length - 1 ? tone : "escalated";
    if (each.label === null) return step(own, `Tier ${each.tier}`, "gave no answer");
    const bar = each.threshold === null || policy.tiers[at]?.fallback ? "" : `, and deciding takes ${percent(each.threshold)}`;
    return step(
      own,
      `Tier ${each.tier}`,
      `${each.early ? "by its words alone, " : ""}${span(each.ms / 1000)}`,
      h("p", label(each.label), h("span.muted", ` at ${percent(each.confidence)}${bar}`)),
      each.answer && each.answer !== each.label && h("p.muted", "By itself it says ", label(each.answer)),
      meter(each.confidence, own, each.threshold),
    );
  });
  const unused = policy.tiers.slice(decision.trace.length).map((tier) => step("unused", `Tier ${tier.name}`, "not needed"));
  const automatic = { allow: "Allowed", block: "Blocked" }[decision.action] ?? "Decided";
  const title = decided ? automatic : decision.reason === "parked" ? "Parked" : "Goes to a person";
  const proven = decision.certificate?.startsWith("agreement-") ? "its agreement with the large model, and not its accuracy" : "it";
  const cover = decision.certificate ? `Certificate ${decision.certificate} covers ${proven}.` : decided && "No certificate covers it.";
  const risk = decision.risk != null && `The risk is ${percent(decision.risk)}.`;
  const why = [`${reason(decision.reason)}.`, risk, decision.detail, cover].filter(Boolean).join(" ");
  return [
    step("plain", "What the models read", unread, h("q", { dir: "auto" }, marked(decision.text.slice(0, 2000), decision.because))),
    decision.rule && step(tone, "Rule", "before any model", h("p", decision.rule)),
    tiers,
    unused,
    step(tone, title, "", decided && h("p.outcome", label(decision.label)), h("p.muted", why)),
  ];
}
