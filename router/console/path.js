// One decision's path through the cascade, and why it ended as it did.

import { card, h, label, marked, meter } from "./dom.js";
import { outputFacts } from "./outputs.js";
import { SUGGESTED, suggestion } from "./suggestions.js";
import { count, percent, reason, span } from "./words.js";

export function pathCards(policy, decision) {
  const rows = decision.candidates.slice(0, SUGGESTED).map((each, at) => suggestion(policy, each, !at));
  const outputs = outputFacts(decision);
  return [
    card("Path", h("ol.path", steps(policy, decision))),
    outputs && card("Fields and tags", outputs),
    rows.length > 0 && card("Candidates", h(".candidates", rows)),
  ];
}

// "Unsure" also stands for a post that was sure enough as a whole, and for a router with no threshold to reach.
export function why({ reason: name, trace, action }) {
  const last = trace.at(-1);
  if (name !== "unsure" || !last) return reason(name);
  if (trace.every((each) => each.threshold === null)) return action ? "No threshold allows or blocks such a post" : "No threshold is set, so nothing is automated";
  if (action && last.threshold !== null && last.confidence >= last.threshold) return "One passage or one category is too risky, though the post as a whole is not";
  return reason(name);
}

const step = (tone, title, aside, ...parts) => h(`li.${tone}`, h(".line", h("b", title), h("span.muted", aside)), parts);

function steps(policy, decision) {
  const decided = decision.outcome === "decided";
  const tone = decided ? "decided" : "review";
  const unread = decision.unread > 0 && `${count(decision.unread)} characters unread`;
  const tiers = decision.trace.map((each, at) => {
    const own = at === decision.trace.length - 1 ? tone : "escalated";
    if (each.label === null) return step(own, `Tier ${each.tier}`, "gave no answer");
    const needs = each.threshold !== null && each.confidence >= each.threshold && own === "review" ? ", which would be sure enough" : `, and deciding takes ${percent(each.threshold)}`;
    const bar = each.threshold === null || policy.tiers[at]?.fallback ? "" : needs;
    return step(
      own,
      `Tier ${each.tier}`,
      `${each.early ? "by its words alone, " : ""}${span(each.ms / 1000)}`,
      h("p", label(each.label), h("span.muted", ` at ${percent(each.confidence)}${bar}`)),
      each.answer && each.answer !== each.label && h("p.muted", "By itself it says ", label(each.answer)),
      meter(each.confidence, own, each.threshold),
    );
  });
  const unused = policy.tiers.slice(decision.trace.length).map((tier) => step("unused", `Tier ${tier.name}`, decided ? "not needed" : "not asked"));
  const automatic = { allow: "Allowed", block: "Blocked" }[decision.action] ?? "Decided";
  const title = decided ? automatic : decision.reason === "parked" ? "Parked" : "Goes to a person";
  const proven = decision.certificate?.startsWith("agreement-") ? "its agreement with the large model, and not its accuracy" : "it";
  const cover = decision.certificate ? `Certificate ${decision.certificate} covers ${proven}.` : decided && "No certificate covers it.";
  const risk = decision.risk != null && `The risk is ${percent(decision.risk)}.`;
  const words = [`${why(decision)}.`, risk, decision.detail, cover].filter(Boolean).join(" ");
  return [
    decision.text !== undefined && step("plain", "What the models read", unread, h("q", { dir: "auto" }, marked(decision.text.slice(0, 2000), decision.because))),
    decision.rule && step(tone, "Rule", "before any model", h("p", decision.rule)),
    tiers,
    unused,
    step(tone, title, "", decided && h("p.outcome", label(decision.label)), h("p.muted", words)),
  ];
}
