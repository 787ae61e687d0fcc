// The Review page. It holds one item at a time, under a lease that is renewed while the tab is in view.

import { call, every } from "../api.js";
import { h, key, label, notice, put } from "../dom.js";
import { messageCard } from "../message.js";
import { moderatorControls } from "../moderator.js";
import { outputForm } from "../outputs.js";
import { labelSearch } from "../search.js";
import { SUGGESTED, suggestion } from "../suggestions.js";
import { count } from "../words.js";

const LEASE_SECONDS = 120;
const DIGITS = 9;
const MOST_LISTED = 200;

export function review(main, shared, signal) {
  let held = null;
  let last = null;
  let busy = false;
  let judged = 0;
  let shortcuts = new Map();
  // Skipped items stay leased for a while, or they would come straight back.
  const skipped = [];
  const desk = h(".desk");
  const said = h(".said", { role: "status" });
  const progress = h("span.muted");
  const name = h("input", { maxlength: 100, placeholder: "Your name", "aria-label": "Your name, kept with your verdicts" });
  name.value = localStorage.getItem("triage-reviewer") ?? "";
  name.oninput = () => localStorage.setItem("triage-reviewer", name.value);
  put(main, h(".heading", h("h1", "Review"), progress, name), desk, said);

  const address = (item) => `v1/review/${encodeURIComponent(item.id)}`;
  const release = (lease) => call("DELETE", `v1/leases/${lease}`, { keepalive: true }).catch(() => {});
  const releaseAll = () => [...skipped.splice(0), held?.lease].filter(Boolean).forEach(release);

  // A key pressed while the next item loads is dropped, so that nobody judges what they have not seen.
  const alone = (step) => async (...given) => {
    if (busy) return;
    busy = true;
    desk.ariaBusy = "true";
    try {
      await step(...given);
    } catch (error) {
      tell(error.message);
    }
    busy = false;
    desk.ariaBusy = null;
    if (signal.aborted) releaseAll();
  };

  function noteBox() {
    const onkeydown = (event) => {
      if (!["Enter", "Escape"].includes(event.key) || event.isComposing) return;
      event.preventDefault();
      main.focus({ preventScroll: true });
    };
    return h("input", { maxlength: 2000, dir: "auto", placeholder: "Note, if any", "aria-label": "Note", onkeydown });
  }

  async function claim() {
    const body = { seconds: LEASE_SECONDS, explain: true };
    const { lease, items = [], message } = await call("POST", "v1/leases", { body }).catch((error) => error);
    held = items.length ? { lease, item: items[0], veiled: "moderation" in shared.policy, note: noteBox() } : null;
    if (held) held.form = outputForm(shared.policy, held.item.decision);
    if (held || message || !desk.querySelector(".empty")) draw(message);
  }

  async function advance() {
    await claim();
    shared.refresh();
  }

  const judge = alone(async (choice) => {
    const { item, lease, form } = held;
    const body = { revision: item.revision, label: choice, lease, reviewer: name.value.trim() || null, outputs: form.answers };
    Object.assign(body, { note: held.note.value.trim() || null, overrule: item.verdict !== null });
    try {
      await call("POST", address(item), { body });
      last = { ...held, choice };
      judged += 1;
      tell();
    } catch (error) {
      if (![404, 409].includes(error.status)) throw error;
      tell(`Your verdict was not saved. ${error.message}`);
    }
    await advance();
  });

  const undo = alone(async () => {
    if (!last) return;
    await call("DELETE", address(last.item), { query: { revision: last.item.revision, lease: last.lease } });
    if (held) await release(held.lease);
    [held, last] = [last, null];
    judged -= 1;
    put(said, notice("plain", "The verdict was undone."));
    draw();
    shared.refresh();
  });

  const skip = alone(async () => {
    skipped.push(held.lease);
    await advance();
  });

  async function renew() {
    const mine = held;
    if (!mine) return;
    const body = { seconds: LEASE_SECONDS };
    const reply = await call("POST", `v1/leases/${mine.lease}`, { body }).catch(() => null);
    if (reply?.held === 0 && held === mine) await alone(advance)();
  }

  function worded(choice) {
    const { moderation } = shared.policy;
    if (moderation) return choice === moderation.clean_label ? "allowed" : ["blocked as ", label(choice)];
    return choice === null ? "none of the labels" : label(choice);
  }

  function tell(problem) {
    const verdict = last && h("span", h("bdi", `#${last.item.id}`), " is ", worded(last.choice));
    put(said, problem && notice("bad", problem), last && h(".last", verdict, h("button", { onclick: undo }, "Undo", key("U"))));
  }

  function toggleVeil() {
    held.veiled = !held.veiled;
    draw();
  }

  // An audit offers no guess: every label in the order of the alphabet, or if there are many, only the search.
  function choicesFor({ decision }) {
    const { labels } = shared.policy;
    const guesses = (decision?.candidates ?? []).filter((each) => labels.includes(each.label));
    if (guesses.length) return guesses.slice(0, SUGGESTED);
    return labels.length > MOST_LISTED ? [] : labels.toSorted().map((each) => ({ label: each }));
  }

  function draw(problem) {
    if (signal.aborted) return;
    const typing = document.activeElement === name;
    shortcuts = new Map();
    if (!held) {
      const why = skipped.length ? "What you skipped comes back in two minutes." : "New items appear here as they arrive.";
      const empty = h(".card.empty", h("i.tick"), h("h2", "Nothing to review"), h("p.muted", why));
      put(desk, problem ? notice("bad", `The next item cannot be loaded. ${problem}`) : empty);
      return;
    }
    if (shared.policy.tags_alone) return drawTags();
    const { item, veiled, note } = held;
    const moderates = "moderation" in shared.policy;
    shortcuts.set("s", skip);
    if (moderates) shortcuts.set("v", toggleVeil).set("n", () => note.focus());
    if (veiled) shortcuts.set("enter", toggleVeil);
    const { controls, actions, focus } = moderates ? moderatorControls(shared.policy, held, judge, shortcuts) : labelControls(item);
    const verdict = h(
      "section.card.verdict",
      { "aria-label": "Your verdict" },
      controls,
      h(".box", note, moderates && [key("N"), key("Esc")]),
      h(".actions", actions, h("button", { onclick: skip }, "Skip", key("S"))),
      item.verdict && notice("review", "This has a verdict already. Yours overrules it, and both are kept."),
    );
    put(desk, messageCard(item, veiled, moderates && toggleVeil), verdict);
    scrollTo(0, 0);
    if (!typing) (focus ?? main).focus({ preventScroll: true });
  }

  function labelControls(item) {
    const { policy } = shared;
    const choices = choicesFor(item);
    const guessed = choices[0]?.probability != null;
    const numbered = choices.length > 0 && choices.length <= DIGITS;
    const search = labelSearch(policy, judge);
    shortcuts.set("/", () => search.input.focus()).set("n", () => judge(policy.out_of_scope.label));
    if (numbered) choices.forEach((each, at) => shortcuts.set(String(at + 1), () => judge(each.label)));
    if (guessed) shortcuts.set("enter", shortcuts.get("1"));
    const choice = (each, at) => {
      const first = guessed && !at;
      const own = { onclick: () => judge(each.label), "data-first": first, tabindex: numbered ? 0 : -1 };
      return h("button.choice", own, numbered && key(at + 1), suggestion(policy, each, first));
    };
    const controls = [
      held.form.node,
      search.node,
      !item.decision && h("small.muted", "The router's guess is hidden, so that your verdict can check it."),
      h(numbered ? ".choices" : ".choices.all", choices.map(choice)),
    ];
    const actions = [
      guessed && h("button.primary", { onclick: shortcuts.get("1") }, "Accept the first", key("↵")),
      h("button", { onclick: shortcuts.get("n") }, "None applies", key("N")),
    ];
    return { controls, actions, focus: numbered ? null : search.input };
  }

  // Where tags stand alone, the verdict is the set of them, and its label is the first.
  function drawTags() {
    const { item, form } = held;
    function save() {
      const tags = Object.values(form.answers).find(Array.isArray);
      if (tags) judge(tags[0] ?? null);
      else tell("Tick the right tags, or confirm those that are ticked.");
    }
    shortcuts.set("s", skip).set("enter", save);
    const actions = h(".actions", h("button.primary", { onclick: save }, "Save", key("↵")), h("button", { onclick: skip }, "Skip", key("S")));
    put(desk, messageCard(item, false, false), h("section.card.verdict", { "aria-label": "Your verdict" }, form.node, actions));
    scrollTo(0, 0);
  }

  function onkeydown(event) {
    const pressed = event.key?.toLowerCase();
    const { target } = event;
    const command = event.ctrlKey || event.metaKey;
    const ownKey = target.matches("input:not([type=checkbox]), select") || (pressed === "enter" && target.matches("button, a"));
    let action;
    if (command) action = pressed === "z" && !target.value && undo;
    else if (!ownKey && !event.altKey) action = pressed === "u" ? undo : shortcuts.get(pressed);
    if (!action || event.defaultPrevented) return;
    event.preventDefault();
    if (!event.repeat && !busy) action();
  }

  function showProgress() {
    const waiting = shared.status && `${count(shared.status.review.depth)} waiting`;
    put(progress, waiting, judged > 0 && ` · ${count(judged)} judged by you`);
  }

  document.addEventListener("keydown", onkeydown, { signal });
  document.addEventListener("visibilitychange", () => document.hidden || renew(), { signal });
  addEventListener("pagehide", releaseAll, { signal });
  signal.addEventListener("abort", releaseAll);
  shared.addEventListener("status", showProgress, { signal });
  shared.addEventListener("policy", () => held && draw(), { signal });
  every(LEASE_SECONDS / 6, signal, renew);
  every(2, signal, () => held || alone(claim)());
  showProgress();
  alone(claim)();
}
