// The Policy page: every threshold with its evidence.

import { call } from "../api.js";
import { alarmCard } from "../audits.js";
import { card, figure, h, label, put, redraw, table } from "../dom.js";
import { forecastCard } from "../forecast.js";
import { budget, budgetName, count, percent, span, standing } from "../words.js";

const HELD_SHOWN = 60;

export function policy(main, shared, signal) {
  const top = h(".stack");
  // It follows the status, so an alarm shows with no reload.
  const drawTop = () => redraw(top, shared.status && alarmCard(shared.status), proof(shared.policy, shared.status));
  function draw() {
    const now = shared.policy;
    drawTop();
    put(
      main,
      h(".heading", h("h1", "Policy"), h("span.muted", `Version ${now.version}`)),
      h(".stack", top, growth(), forecastCard(shared, signal), "moderation" in now ? moderationThresholds(now) : [tiers(now), safeguards(now)]),
    );
  }
  shared.addEventListener("status", drawTop, { signal });
  shared.addEventListener("policy", draw, { signal });
  draw();
}

function growth() {
  const node = h("section.card", { hidden: true });
  call("GET", "v1/policy/growth").then(({ automated, command }) => {
    node.hidden = automated === null;
    if (!node.hidden) put(node, h("p.lead", `The audits are likely to prove ${percent(automated)} automated.`), h("p.muted", "This command tests and applies that:"), h("pre", command));
  }, () => {});
  return node;
}

function proof({ standing: words, evidence, budgets, agrees_with: model, cost }, status) {
  const [first, ...rest] = words.split("\n");
  const title = h("h3", "Live now");
  if (status && standing(status)[0] === "bad") {
    return h("section.card", title, h("p.lead", `${standing(status)[1]}: the proof from the fit no longer stands.`));
  }
  const figures = evidence?.error_interval && [
    figure("Budget", budget(budgets.error), model ? `may differ from ${model}` : "of what is automated"),
    figure("Automated", percent(evidence.automated), `of ${count(evidence.messages)} examples that it did not train on`),
    figure(model ? "Differing" : "Wrong", percent(evidence.error), "of those that it automated"),
    evidence.p_value !== null && figure("Chance of a fluke", percent(evidence.p_value), `that a router over the budget does this well. A proof takes ${budget(evidence.risk)} or less.`),
  ];
  const actions = evidence?.allowed != null && [
    figure("Posts", count(evidence.posts), "that it did not train on"),
    figure("Allowed", percent(evidence.allowed), "", "decided"),
    figure("Reviewed", percent(evidence.review), "", "review"),
    figure("Blocked", percent(evidence.blocked), "", "bad"),
  ];
  const shown = figures || actions;
  return h("section.card", title, h("p.lead", first), shown && h(".figures.wide", shown), rest.map((line) => h("p.muted", line)), cost && h("p", cost.sentence));
}

function tiers({ tiers: specs, evidence, agrees_with: model }) {
  const rows = specs.map((tier, at) => {
    const own = evidence && { ...evidence.tiers[at], ...(tier.fallback && { decided: evidence.fallback, wrong: evidence.fallback_wrong }) };
    // A fallback always agrees with itself.
    const judged = own && !(model && tier.fallback);
    return [
      [h("b", tier.name), h("span.muted", ` ${tier.kind}`)],
      tier.fallback ? "fallback" : (tier.threshold ?? "never decides"),
      tier.escalate_below ?? "–",
      ...(own ? [own.reached, own.decided].map(count) : ["–", "–"]),
      judged ? count(own.wrong) : "–",
      judged && own.decided ? percent(own.wrong / own.decided) : "–",
      tier.gain?.ms ? span(tier.gain.ms / 1000) : "–",
    ];
  });
  const source = evidence ? "The counts are of examples that it did not train on." : "No stored scores apply to these thresholds.";
  const header = ["Tier", "Threshold", "Escalates below", "Reached", "Decided", ...(model ? ["Differing", "Share"] : ["Wrong", "Error"]), "Time"];
  const early = evidence?.early > 0 && ` Of those, ${count(evidence.early)} were decided by their words alone, without the encoder.`;
  return card("Thresholds", table(header, rows), h("small.muted", source, early));
}

function heldLabels(held) {
  const names = held.slice(0, HELD_SHOWN).map((name) => h("span.chip.plain", label(name)));
  return h(".chips", held.length ? names : "None", held.length > HELD_SHOWN && `and ${count(held.length - HELD_SHOWN)} more`);
}

function safeguards({ out_of_scope: scope, evidence, held, label_thresholds: own }) {
  const leak = evidence?.none_examples ? `${count(evidence.none_leaked)} of ${count(evidence.none_examples)} examples` : "Not measured";
  const gates = [
    ["Likeness to the nearest example, at least", scope.min_familiarity ?? "Not checked"],
    ["Score of the two best labels, at least", scope.min_support ?? "Not checked"],
    ["Held back", evidence?.messages ? `${percent(evidence.out_of_scope / evidence.messages)} of messages` : "Not measured"],
    ["Off-topic let through", leak],
  ];
  const rows = Object.entries(own).map(([name, threshold]) => [label(name), threshold]);
  return h(
    ".columns",
    card("Out of scope", h("dl.facts", gates.map(([name, value]) => [h("dt", name), h("dd", value)]))),
    card("Labels that are never automated", heldLabels(held), rows.length > 0 && table(["Label", "Own threshold"], rows)),
  );
}

function moderationThresholds({ moderation: spec, evidence, held }) {
  const bounds = (evidence?.bounds ?? []).map((each) => [
    budgetName(each.category ? `missed:${each.category}` : each.kind),
    budget(each.budget),
    `${count(each.wrong)} of ${count(each.posts)}`,
    each.posts ? percent(each.wrong / each.posts) : "–",
  ]);
  const rows = [
    ["Allowed below a risk of", spec.allow_below ?? "never"],
    ["Blocked from a risk of", spec.block_from ?? "never"],
    ["A long post's passages below", spec.passage_below ?? spec.allow_below ?? "never"],
    ...Object.entries(spec.category_thresholds).map(([name, score]) => [[label(name), " not allowed from"], score]),
  ];
  return h(
    ".columns",
    card("Thresholds", table(["Rule", "Value"], rows), h("h3", "Categories that are never automated"), heldLabels(held)),
    card("Evidence", bounds.length ? table(["Bound", "Budget", "Wrong", "Share"], bounds) : h("p.muted", "None for these thresholds.")),
  );
}
