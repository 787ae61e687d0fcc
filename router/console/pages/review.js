// The Review page. It holds one item at a time, under a lease that is renewed while the tab is in view.

import { call, every } from "../api.js";
import { deskCards, take, verdictBody } from "../desk/desk.js";
import { h, key, notice, put, redraw } from "../dom.js";
import { listenForKeys } from "../desk/shortcuts.js";
import { giveVerdict, undoVerdict, worded } from "../desk/verdicts.js";
import { count } from "../words.js";

const LEASE_SECONDS = 120;
// A new item takes no verdict for this long, so that the second of a double click, tap or Enter falls on nothing.
const UNSEEN_MS = 450;
const UNDONE_AT_MOST = 50;

export function review(main, shared, signal) {
  let held = null;
  let busy = false;
  let judged = 0;
  let shortcuts = new Map();
  const given = [];
  // Skipped items stay leased for a while, or they would come straight back.
  const skipped = [];
  const desk = h(".desk");
  const said = h(".said", { role: "status" });
  const progress = h("span.muted");
  const name = h("input", { maxlength: 100, placeholder: "Your name", "aria-label": "Your name, kept with your verdicts" });
  name.value = localStorage.getItem("triage-reviewer") ?? "";
  name.oninput = () => localStorage.setItem("triage-reviewer", name.value);
  put(main, h(".heading", h("h1", "Review"), progress, shared.me.name ? h("bdi.me", shared.me.name) : name), desk, said);

  const release = (lease) => call("DELETE", `v1/leases/${lease}`, { keepalive: true }).catch(() => {});
  const releaseAll = () => [...skipped.splice(0), held?.lease].filter(Boolean).forEach(release);

  // What is pressed while a step runs, or just after it has shown another item, is dropped.
  const alone = (step) => async (...parts) => {
    if (busy) return;
    const before = held;
    busy = true;
    desk.ariaBusy = "true";
    try {
      await step(...parts);
    } catch (error) {
      tell(error.message);
    }
    if (held && held !== before) await new Promise((seen) => setTimeout(seen, UNSEEN_MS));
    busy = false;
    desk.ariaBusy = null;
    if (signal.aborted) releaseAll();
  };

  async function claim() {
    const body = { seconds: LEASE_SECONDS, explain: true };
    const { lease, items = [], message } = await call("POST", "v1/leases", { body }).catch((error) => error);
    held = items.length ? { ...take(shared, items[0], judge), lease } : null;
    draw(message);
    if (held) scrollTo(0, 0);
  }

  async function advance() {
    await claim();
    shared.refresh();
  }

  const judge = alone(async (choice, event) => {
    if (event?.detail > 1) return;
    const { problem, settled } = await giveVerdict(held.item, verdictBody(shared, held, choice));
    if (!problem) {
      given.push({ ...held, choice });
      given.splice(0, given.length - UNDONE_AT_MOST);
      judged += 1;
    }
    tell(problem && `#${held.item.id}: ${problem}`);
    if (settled) await advance();
  });

  const undo = alone(async () => {
    const last = given.at(-1);
    if (!last) return;
    // First, since the item in hand may be another revision of the same message.
    if (held) await release(held.lease);
    try {
      await undoVerdict(last.item, { lease: last.lease, token: last.token });
    } catch (error) {
      if (error.status < 500) given.pop();
      await advance();
      throw error;
    }
    held = given.pop();
    judged -= 1;
    tell(null, "The verdict was undone.");
    draw();
    shared.refresh();
  });

  const skip = alone(async () => {
    if (!held.lapsed) skipped.push(held.lease);
    await advance();
  });

  // An item whose lease has ended stays in view. A verdict on it is still taken unless someone else has it.
  async function renew() {
    const mine = held;
    if (!mine || mine.lapsed) return;
    const reply = await call("POST", `v1/leases/${mine.lease}`, { body: { seconds: LEASE_SECONDS } }).catch(() => null);
    if (reply?.held !== 0 || held !== mine || busy) return;
    mine.lapsed = true;
    draw();
  }

  function tell(problem, news) {
    const last = given.at(-1);
    const verdict = last && h("span", h("bdi", `#${last.item.id}`), " is ", worded(shared.policy, last.choice));
    put(said, problem && notice("bad", problem), news && notice("plain", news), last && h(".last", verdict, h("button", { onclick: undo }, "Undo", key("U"))));
  }

  function nothing() {
    const waiting = shared.status?.review.depth;
    if (!waiting) return h(".card.empty", h("i.tick"), h("h2", "Nothing to review"), h("p.muted", "New items appear here as they arrive."));
    const why = skipped.length ? "What you skipped comes back in two minutes, and the rest is" : "What waits is";
    return h(".card.empty", h("h2", "No item is free right now"), h("p.muted", `${why} with other reviewers.`));
  }

  function draw(problem) {
    if (signal.aborted) return;
    shortcuts = new Map([["u", undo]]);
    if (!held) {
      redraw(desk, problem ? notice("bad", `The next item cannot be loaded. ${problem}`) : nothing());
      return;
    }
    const focused = document.activeElement;
    shortcuts.set("s", skip);
    const lapsed = held.lapsed && notice("review", { role: "alert" }, "You were away, so this item is no longer held for you, and someone else may have it. You can still try to judge it, or skip it.");
    put(desk, lapsed, deskCards(shared, held, judge, draw, shortcuts, h("button", { onclick: skip }, "Skip", key("S"))));
    (focused.isConnected && focused !== document.body && !focused.matches(".last button") ? focused : main).focus({ preventScroll: true });
  }

  function showProgress() {
    const waiting = shared.status && `${count(shared.status.review.depth)} waiting`;
    put(progress, waiting, judged > 0 && ` · ${count(judged)} judged by you`);
    if (!held && desk.querySelector(".empty")) draw();
  }

  listenForKeys(() => ({ shortcuts, box: held?.search }), signal);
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
