// The cards on drift: the alarm, the audited error, and the early warnings.

import { card, figure, h, meter, svg } from "./dom.js";
import { budget, budgetName, count, percent, standing, when } from "./words.js";

const SIGNALS = { low_confidence: "Low confidence", out_of_scope: "Out of scope" };

// When the alarm rose, and what to do next.
export function alarmCard(status) {
  const [tone, title, sentence] = standing(status);
  if (tone !== "bad") return null;
  const steps = status.remedies.map(([step, command]) => h("li", `${step}:`, h("pre", command)));
  const rose = status.audits.alarm_since && ` The alarm rose on ${when(status.audits.alarm_since)}.`;
  return h("section.card.alarm.bad", h("h2", title), h("p", sentence, rose), h("ol.stack", steps));
}

export function auditCard({ share, budgets }) {
  if (!share && !budgets.some((each) => each.audits)) {
    const remedy = ["To have people check a random 5%, find ", h("code", "audit"), " in policy.yaml, and change the ", h("code", "share"), " under it to 0.05."];
    return card("Audits", h("p.muted", "Audits are off. ", remedy));
  }
  return card(["Audits ", h("small.muted", `${budget(share)} of arrivals, at random`)], budgets.map(audited));
}

function audited(each) {
  const tone = each.alarm_at ? "bad" : "decided";
  const counted = `${count(each.wrong)} of ${count(each.audits)} audits`;
  const toAlarm = each.alarm_at ? `Raised at audit ${count(each.alarm_at)}` : `${Math.floor(each.evidence * 100)}% of the way`;
  return h(
    ".stack.audited",
    h(
      ".figures",
      figure(budgetName(each.name), each.audits ? percent(each.wrong / each.audits) : "–", counted, tone),
      figure("Budget", budget(each.budget)),
      figure("Likely range", each.audits ? each.interval.map((it) => +(it * 100).toFixed(1)).join("–") + "%" : "–", "that the true share lies in, as far as these audits tell"),
    ),
    each.curve.length > 1 && chart(each, tone),
    h(".gauge", h(".line", h("span", "Evidence for an alarm"), h("span.muted", toAlarm)), meter(each.evidence, tone)),
  );
}

function chart({ curve, budget: limit }, tone) {
  const top = Math.max(2 * limit, ...curve.map(([, error]) => 1.1 * error));
  const [first, last] = [curve[0][0], curve.at(-1)[0]];
  const y = (error) => 100 - (100 * error) / top;
  const points = curve.map(([audits, error]) => `${(100 * (audits - first)) / (last - first)},${y(error)}`).join(" ");
  const about = `The error of the last 200 audits went from ${percent(curve[0][1])} to ${percent(curve.at(-1)[1])}.`;
  const drawing = svg(
    "svg",
    { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": about },
    svg("polygon", { points: `0,100 ${points} 100,100` }),
    svg("line", { x1: 0, x2: 100, y1: y(limit), y2: y(limit) }),
    svg("polyline", { points }),
  );
  const keys = [h("span", h("i.dot"), `Error of the last 200, now ${percent(curve.at(-1)[1])}`), h("span", h("i.dash"), "Budget")];
  return h(`.chart.${tone}`, h(".plot", drawing), h("small.legend", keys));
}

export function warningCard({ signals }) {
  if (!signals.length) return card("Early warnings", h("p.muted", "The router has no stored scores to compare arrivals with."));
  const rows = signals.map((each) => {
    const top = Math.max(3 * each.expected, 1.1 * each.recent, 0.01);
    const name = h("span", `${SIGNALS[each.name]} `, each.risen && h("span.chip.review", "Risen"));
    const shares = h("span", h("b", each.arrivals ? percent(each.recent) : "–"), h("span.muted", ` against ${percent(each.expected)}`));
    return h(".gauge", h(".line", name, shares), meter(each.recent / top, each.risen ? "review" : "plain", each.expected / top));
  });
  return card(["Early warnings ", h("small.muted", `the last ${count(signals[0].arrivals)} messages against the fit`)], rows);
}
