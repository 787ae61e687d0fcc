// Numbers, times and the router's terms, as people read them.

export const count = (value) => Math.round(value).toLocaleString("en");
export const sum = (values) => values.reduce((total, value) => total + value, 0);
export const budget = (share) => `${+(share * 100).toPrecision(4)}%`;

// Rounding must not turn a chance into a certainty.
export function percent(share) {
  if (share > 0.999 && share < 1) return ">99.9%";
  return share > 0 && share < 0.001 ? "<0.1%" : `${(share * 100).toFixed(1)}%`;
}

export function span(seconds) {
  for (const [unit, size] of [["d", 86400], ["h", 3600], ["min", 60]]) {
    if (seconds >= size) return `${+(seconds / size).toFixed(unit === "min" ? 0 : 1)} ${unit}`;
  }
  if (seconds >= 1) return `${+seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  return `${+(seconds * 1000).toPrecision(2)} ms`;
}

const REASONS = {
  confident: "Sure enough",
  fallback: "The large model's own answer was taken",
  rule: "A rule applied",
  parked: "Parked as automatic mail",
  unsure: "Not sure enough",
  out_of_scope: "Unlike the examples",
  unsure_cut: "The label depends on lines that may be history, a signature or a log",
  label_held: "This label always goes to a person",
  no_text: "No text",
  too_long: "Too long",
  unreadable: "The model cannot read it",
  deadline: "The deadline passed",
  tier_unavailable: "A model was unavailable",
  invalid_reply: "A model's reply was invalid",
  may_be_harmless: "Risky, but it may be well meant",
  overturned: "A decision on this text was overturned",
  drift: "Automation is stopped",
};
export const reason = (name) => REASONS[name] ?? name.replaceAll("_", " ");

export function budgetName(name) {
  const [kind, ...label] = name.split(":");
  if (kind === "field") return `Error in ${label.join(":")}`;
  if (label.length) return `${{ missed: "Missed", error: "Wrongly routed to", protect: "Routed away from" }[kind]}: ${label.join(":")}`;
  return { error: "Error", tags: "Wrong tags", parent: "Wrong parents", missed: "Violations missed", blocked: "Clean posts blocked" }[name];
}

export const when = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

// What matters most now: an alarm, then a fault of the service, then the certificate.
export function headline(status) {
  const proof = standing(status);
  const [first] = status.problems;
  return first && proof[0] !== "bad" ? ["bad", first.title, first.advice] : proof;
}

// Whether the certificate stands: a tone, a few words, and a sentence.
export function standing({ audits, certificate }) {
  const proof = "Audits prove more errors than the budget allows";
  const broken = audits.budgets.filter((each) => each.alarm_at).map((each) => each.name);
  if (broken.length && broken.every((name) => /^(field:|tags$|parent$)/.test(name))) {
    const fate = audits.state === "stopped" ? "That is left to people until you refit." : "That is still given, with no certificate.";
    return ["bad", "Budget broken", `${proof} (${broken.map(budgetName).join(", ")}). ${fate} The label is not affected.`];
  }
  if (audits.state === "stopped") {
    return ["bad", "Automation stopped", `${proof}. Every message goes to a person until you refit.`];
  }
  if (audits.state === "alarm") {
    return ["bad", "Budget broken", `${proof}. The router still automates, with no certificate.`];
  }
  if (audits.state === "warning") {
    return ["review", "Traffic has shifted", "Recent messages differ from the examples, so the error may be rising."];
  }
  if (!certificate) return ["plain", "Not certified", "Nothing proves that these thresholds keep to the budget."];
  if (certificate.startsWith("agreement-")) {
    return ["plain", "Agreement only", "Agreement with the large model was proven. That is not accuracy, and nothing bounds the errors."];
  }
  if (audits.state === "off") {
    return ["decided", "Certified", "The budget was proven at the fit. With audits off, nothing checks it since."];
  }
  return ["decided", "Certificate stands", "The budget was proven at the fit, and no audit has disproved it."];
}
