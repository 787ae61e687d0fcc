// A search box over the labels and their descriptions.

import { h, key, label, put } from "./dom.js";

const SHOWN = 8;
const fold = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase().replace(/[\s_-]+/g, " ").trim();
// Without its English ending, so that "agency" finds "agencies". What is left is looked for inside words.
const stem = (word) => word.replace(/(?<=\p{L}{3})(ies|ied|ing|es|ed|s|y|e)$/u, "");
const indexes = new WeakMap();

export const described = (policy, name) => (Object.hasOwn(policy.descriptions, name) ? policy.descriptions[name] : "");

function matches(policy, typed) {
  if (!indexes.has(policy)) {
    indexes.set(policy, policy.labels.map((name) => [name, fold(name), fold(`${name} ${described(policy, name)}`)]));
  }
  const query = fold(typed);
  const words = query.split(" ").map(stem);
  const found = [];
  for (const [name, own, all] of indexes.get(policy)) {
    if (!words.every((word) => all.includes(word))) continue;
    const tests = [name === typed, own === query, own.startsWith(query), own.includes(query), words.every((word) => own.includes(word)), true];
    found.push({ name, rank: tests.indexOf(true) });
  }
  return found.sort((a, b) => a.rank - b.rank || a.name.length - b.name.length).map((each) => each.name);
}

export function labelSearch(shared, choose) {
  const list = h("ul.matches", { id: "matches", role: "listbox", "aria-label": "Matching labels" });
  const more = h("p.muted", { role: "status" });
  const input = h("input", {
    type: "text",
    role: "combobox",
    placeholder: `Search ${shared.policy.labels.length.toLocaleString("en")} labels`,
    autocomplete: "off",
    spellcheck: "false",
    "aria-label": "Search labels",
    "aria-controls": "matches",
    "aria-expanded": "false",
    oninput: find,
    onkeydown,
  });
  let shown = [];
  let active = 0;

  function find() {
    const [typed, { policy }] = [input.value.trim(), shared];
    const found = typed ? matches(policy, typed) : [];
    shown = found.slice(0, SHOWN);
    const option = (name, at) =>
      h("li", { id: `match-${at}`, role: "option", onclick: (event) => choose(name, event) }, label(name), h("small", described(policy, name)));
    put(list, shown.map(option));
    put(more, typed && !found.length && "No label matches.", found.length > SHOWN && `${found.length - SHOWN} more. Keep typing.`);
    input.ariaExpanded = String(Boolean(typed));
    move(0);
  }

  function move(to) {
    active = (to + shown.length) % shown.length;
    [...list.children].forEach((option, at) => (option.ariaSelected = String(at === active)));
    if (shown.length) input.setAttribute("aria-activedescendant", `match-${active}`);
    else input.removeAttribute("aria-activedescendant");
  }

  function onkeydown(event) {
    if (event.isComposing) return;
    if (event.key === "ArrowDown") move(active + 1);
    else if (event.key === "ArrowUp") move(active - 1);
    else if (event.key === "Enter") shown.length && !event.repeat && choose(shown[active]);
    else if (event.key === "Escape") {
      input.value = "";
      find();
      input.closest("main").focus({ preventScroll: true });
    } else return;
    event.preventDefault();
  }

  return { input, find, node: h(".search", h(".box", input, key("/"), key("Esc")), list, more) };
}
