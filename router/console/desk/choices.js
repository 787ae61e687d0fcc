// A reviewer's controls for labels and for tags. Each adds its keys to `shortcuts`.

import { h, key } from "../dom.js";
import { SUGGESTED, suggestion } from "../suggestions.js";

const DIGITS = 9;
const MOST_LISTED = 200;

// An audit offers no guess: every label in the order of the alphabet, or if there are many, only the search.
function choicesFor({ labels }, { decision }) {
  const guesses = (decision?.candidates ?? []).filter((each) => labels.includes(each.label));
  if (guesses.length) return guesses.slice(0, SUGGESTED);
  return labels.length > MOST_LISTED ? [] : labels.toSorted().map((each) => ({ label: each }));
}

export function labelControls(policy, { item, form, search }, judge, shortcuts) {
  const choices = choicesFor(policy, item);
  const guessed = choices[0]?.probability != null;
  const numbered = choices.length > 0 && choices.length <= DIGITS;
  const choose = (name) => (event) => judge(name, event);
  shortcuts.set("/", () => search.input.focus()).set("n", choose(policy.out_of_scope.label));
  if (numbered) choices.forEach((each, at) => shortcuts.set(String(at + 1), choose(each.label)));
  if (guessed) shortcuts.set("enter", shortcuts.get("1"));
  const choice = (each, at) => {
    const first = guessed && !at;
    const own = { onclick: choose(each.label), "data-first": first, tabindex: numbered || !at ? 0 : -1 };
    return h("button.choice", own, numbered && key(at + 1), suggestion(policy, each, first));
  };
  const controls = [
    form.node,
    search.node,
    item.audit && !item.decision && h("small.muted", "The router's guess is hidden, so that your verdict can check it."),
    h(numbered ? ".choices" : ".choices.all", choices.map(choice)),
  ];
  const actions = [
    guessed && h("button.primary", { onclick: shortcuts.get("1") }, "Accept the first", key("↵")),
    h("button", { onclick: shortcuts.get("n") }, "None applies", key("N")),
  ];
  return { controls, actions };
}

// Where tags stand alone, the verdict is the set of them, and its label is the first.
export function tagControls(_, { form }, judge, shortcuts) {
  const prompt = h("small.muted", { role: "status" });
  function save(event) {
    const tags = Object.values(form.answers).find(Array.isArray);
    if (tags) judge(tags[0] ?? null, event);
    else prompt.textContent = "Tick the right tags, or confirm those that are ticked.";
  }
  shortcuts.set("enter", save);
  return { controls: [form.node, prompt], actions: h("button.primary", { onclick: save }, "Save", key("↵")) };
}
