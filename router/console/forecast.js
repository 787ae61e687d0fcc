// The Policy page's sliders. They change nothing: policy.yaml stays the one source.

import { call } from "./api.js";
import { card, field, figure, h, notice, put } from "./dom.js";
import { budget, budgetName, count, percent, span } from "./words.js";

const STOPS = [0.005, 0.01, 0.015, 0.02, 0.03, 0.04, 0.05, 0.075, 0.1, 0.15, 0.2];

export function forecastCard(shared, signal) {
  const own = Object.entries(shared.policy.budgets).filter(([name]) => !name.includes(":"));
  const sliders = own.map(([name, now]) => slider(name, now, update, shared.policy.forecasts_agree_with));
  const [messages, seconds] = [remembered("messages", 1000, update), remembered("seconds", 30, update)];
  const shares = h(".stack", { "aria-live": "polite" });
  const change = h(".change");
  const known = new Map();

  // One request at a time, since each takes the service's processor from routing.
  let previous = Promise.resolve();
  function ask(query, stillWanted = () => true) {
    const name = JSON.stringify(query);
    if (known.has(name)) return known.get(name);
    const answer = previous.then(async () => {
      if (signal.aborted || !stillWanted()) return null;
      if (!known.has(name)) known.set(name, await call("GET", "v1/policy/forecast", { query }));
      return known.get(name);
    });
    previous = answer.catch(() => {});
    return answer;
  }

  const chosen = () => Object.fromEntries(sliders.map((each) => [`max_${each.name}`, each.value()]));

  async function update() {
    const query = chosen();
    const current = () => JSON.stringify(query) === JSON.stringify(chosen());
    try {
      const outlook = await ask(query, current);
      if (!outlook || !current()) return;
      put(shares, figures(outlook, +messages.value, +seconds.value, shared.status?.audits.share ?? 0, shared.policy.forecasts_agree_with));
      const same = sliders.every((each) => each.value() === each.now) && shared.policy.basis !== "edited";
      const live = shared.policy.evidence?.automated ?? (shared.policy.evidence?.allowed ?? 0) + (shared.policy.evidence?.blocked ?? 0);
      const apart = `This is the budget in use, but these figures forecast a new test of it. Live now, ${live ? `about ${percent(live)}` : "nothing"} is automated. Move the slider to see another budget.`;
      put(change, same ? h("p.muted", apart) : applying(outlook, live > 0 || shared.policy.basis === "edited"));
    } catch (error) {
      put(shares, notice("review", error.message));
      put(change);
    }
  }

  async function drawColumns() {
    for (const each of sliders) {
      for (const [at, stop] of each.stops.entries()) {
        const outlook = await ask({ ...Object.fromEntries(own.map(([name, now]) => [`max_${name}`, now])), [`max_${each.name}`]: stop });
        if (outlook) each.raise(at, outlook.automated);
      }
    }
  }

  // `update` says why there is no forecast.
  update().then(drawColumns).catch(() => {});
  const inputs = h(".pair", field("Messages a day", messages), field("Seconds a review", seconds));
  const mix = "moderation" in shared.policy && h("small.muted", "at the examples' mix of violations and clean posts");
  return card(["Forecast: what a budget would do ", mix], h(".columns", h(".stack", sliders.map((each) => each.node), inputs), shares), change);
}

function remembered(name, usual, changed) {
  const input = h("input", { type: "number", min: 0, value: localStorage.getItem(`triage-${name}`) ?? usual });
  input.oninput = () => {
    localStorage.setItem(`triage-${name}`, input.value);
    changed();
  };
  return input;
}

function slider(name, now, changed, model) {
  const stops = [...new Set([...STOPS, now])].sort((a, b) => a - b);
  const title = model ? "Disagreement budget" : name === "error" ? "Error budget" : budgetName(name);
  const input = h("input", { type: "range", min: 0, max: stops.length - 1, value: stops.indexOf(now), "aria-label": title });
  const shown = h("b");
  const value = () => stops[input.valueAsNumber];
  const pick = (at) => () => {
    input.value = at;
    input.oninput();
  };
  const columns = stops.map((stop, at) => h(".column", { onclick: pick(at) }, h("span", h("i")), h("small", budget(stop).slice(0, -1))));
  function mark() {
    input.ariaValueText = shown.textContent = budget(value());
    columns.forEach((column, at) => column.classList.toggle("chosen", at === input.valueAsNumber));
  }
  input.oninput = () => {
    mark();
    changed();
  };
  mark();
  const head = h(".line", h("span", `${title} `, shown), h("small.muted", "Columns: the share automated"));
  const node = h(".slider", { "--stops": stops.length }, head, h(".bars", { "aria-hidden": "true" }, columns), input);
  return { name, now, stops, value, node, raise: (at, share) => columns[at].style.setProperty("--share", share) };
}

function figures(outlook, messages, seconds, audited, model) {
  const audits = messages * outlook.automated * audited;
  const reviews = messages * outlook.reviewed + audits;
  const wrong = model ? `differ from ${model}` : "wrong";
  const errors = Object.entries(outlook.errors).map(([name, share]) => `${percent(share)} ${name === "error" ? wrong : name}`);
  const bar = h(".split", h("i.decided", { "--share": outlook.automated }), h("i.review", { "--share": outlook.reviewed }));
  return [
    bar,
    h(
      ".figures",
      figure("Would be automated", percent(outlook.automated), outlook.automated > 0 && errors.join(", "), "decided"),
      outlook.escalated !== null && figure("Escalated", percent(outlook.escalated), "to a later tier", "escalated"),
      figure("Reviewed", percent(outlook.reviewed), "by a person", "review"),
      figure("Reviews a day", count(reviews), audits > 0 && `with ${count(audits)} audits`),
      figure("Staff time", `${+((reviews * seconds) / 3600).toFixed(1)} h`, "a day"),
      outlook.model_ms !== null && figure("Model time", span((messages * outlook.model_ms) / 1000), "a day, in the tiers"),
    ),
    outlook.chance !== null && h("p.muted", `A forecast: ${percent(outlook.low)} to ${percent(outlook.high)} automated. The chance of passing the test is ${Math.round(100 * outlook.chance)}%.`),
    outlook.cost && h("p", outlook.cost),
    !outlook.automated && notice("review", "The examples are unlikely to prove so strict a budget."),
  ];
}

function applying({ changes, command, automated, chance }, automates) {
  const lines = changes.filter((each) => each.now !== each.then).map(({ key, now, then }) => [
    h("del", `- ${key}: ${now}`),
    h("ins", `+ ${key}: ${then}`),
  ]);
  const typed = h("pre", { tabindex: 0 }, command);
  async function onclick({ currentTarget }) {
    getSelection().selectAllChildren(typed);
    // A page on plain HTTP has no clipboard, and is left with the selection.
    const copied = await navigator.clipboard?.writeText(command).then(() => true, () => false);
    put(currentTarget, copied ? "Copied" : "Selected");
  }
  const caveat = h("small.muted", "It sets and certifies the thresholds, which may differ from this forecast. The service then switches by itself.");
  const odds = !automated ? "It is likely to fail" : chance === null ? "It may fail" : `Its chance of failing is ${chance > 0.99 ? "under 1" : Math.round(100 * (1 - chance))}%`;
  const warning = automates && notice("review", `This command can end automation. It replaces today's thresholds with those of a new test. ${odds}, and then every message goes to a person until you apply a looser budget.`);
  return h(
    ".columns",
    h(".stack", h("h3", "The change to policy.yaml"), h("pre", lines)),
    h(".stack", h("h3", "The command that applies it"), warning, h(".command", typed, h("button", { onclick }, "Copy")), caveat),
  );
}
