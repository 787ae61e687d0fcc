// The Find page: any kept message, with its path, its verdicts, and the controls to correct it.

import { call } from "../api.js";
import { deskCards, take, verdictBody } from "../desk/desk.js";
import { card, field, h, label, notice, put } from "../dom.js";
import { history, messageCard } from "../desk/message.js";
import { pathCards } from "../path.js";
import { giveVerdict, reviewerName, undoVerdict, worded } from "../desk/verdicts.js";
import { when } from "../words.js";

const STATUSES = { decided: "Automated", review: "In review", resolved: "Judged by a person", queued: "Waiting for a model", dead: "Dead letter" };
const TONES = { decided: "decided", review: "review", resolved: "plain", queued: "escalated", dead: "bad" };

export function find(main, shared) {
  const moderates = "moderation" in shared.policy;
  const options = (names) => Object.entries(names).map(([value, name]) => h("option", { value }, name));
  const inputs = {
    q: h("input", { type: "search", maxlength: 300, dir: "auto" }),
    label: h("input", { list: "labels", autocomplete: "off" }),
    outcome: h("select", options({ "": "Any", ...(moderates && { allow: "Allowed", block: "Blocked" }), ...STATUSES })),
    since: h("input", { type: "date" }),
    until: h("input", { type: "date" }),
  };
  const mine = h("input", { type: "checkbox", disabled: !reviewerName(shared), onchange: () => form.requestSubmit() });
  const list = h(".stack", { "aria-live": "polite" });
  const detail = h(".stack", { hidden: true });
  let turn = 0;

  const search = (query) => call("GET", "v1/search", { query });

  async function onsubmit(event) {
    event?.preventDefault();
    const typed = Object.entries(inputs).map(([name, input]) => [name, input.value.trim()]);
    const query = Object.fromEntries([...typed, ["reviewer", mine.checked && reviewerName(shared)]].filter(([, value]) => value));
    const rows = h(".found");
    put(list, rows);
    await load(query, rows, ++turn, new Set());
  }

  async function load(query, rows, own, seen) {
    list.ariaBusy = "true";
    try {
      const id = !query.after && Object.keys(query).join() === "q" && query.q.replace(/^#/, "").slice(0, 256);
      const [exact, page] = await Promise.all([id ? search({ id }) : { items: [] }, search(query)]);
      if (own !== turn) return;
      for (const item of [...exact.items, ...page.items]) {
        if (seen.size < seen.add(`${item.revision}:${item.id}`).size) rows.append(row(item));
      }
      const more = page.cursor && h("button", { onclick: () => load({ ...query, after: page.cursor }, rows, own, seen) }, "Show more");
      put(list, rows, more, !seen.size && h(".card.empty", h("h2", "Nothing was found"), h("p.muted", "It may have expired or been erased.")));
    } catch (error) {
      if (own === turn) put(list, rows, notice("bad", error.message));
    }
    list.ariaBusy = null;
  }

  function row(item) {
    const name = item.verdict ? item.verdict.label : item.decision?.label;
    const about = h("span.line", h("span.muted.origin", h("bdi", `#${item.id}`), h("span", when(item.accepted_at))), h(`span.chip.${TONES[item.status]}`, STATUSES[item.status]));
    const words = !moderates && h("q", { dir: "auto" }, [item.subject, item.text].filter(Boolean).join(": ").slice(0, 300));
    return h("button.choice", { onclick: () => open(item) }, h("span.suggestion", about, name && label(name), words));
  }

  function close() {
    [overview.hidden, detail.hidden] = [false, true];
    onsubmit();
    inputs.q.focus();
  }

  async function open({ id, revision }, ...news) {
    const { items: [item] = [], message = "It has expired or been erased." } = await search({ id, revision }).catch((error) => error);
    [overview.hidden, detail.hidden] = [true, false];
    const back = h("button", { onclick: close }, "Back to the list");
    const said = h(".stack", { role: "status" }, news);
    if (!item) return put(detail, h(".actions", back), said, notice("bad", message));
    let busy = false;
    async function judge(choice, event) {
      if (busy || event?.detail > 1) return;
      busy = true;
      const { problem, settled } = await giveVerdict(item, verdictBody(shared, held, choice));
      const undo = () => undoVerdict(item, { token: held.token }).then(() => open(item, notice("plain", "The verdict was undone.")), (error) => put(said, notice("bad", error.message)));
      const outcome = problem ? notice("bad", problem) : h(".last", h("span", "Saved. It is ", worded(shared.policy, choice)), h("button", { onclick: undo }, "Undo"));
      if (settled) await open(item, outcome);
      else put(said, outcome);
      busy = false;
    }
    const held = take(shared, item, judge);
    function draw() {
      const waits = ["queued", "dead"].includes(item.status);
      const unveil = () => {
        held.veiled = !held.veiled;
        draw();
      };
      const cards = waits ? messageCard(item, held.veiled, moderates && unveil) : deskCards(shared, held, judge, draw, new Map(), !item.appeal?.open && item.status !== "review" && h("button", { onclick: appeal }, "Send to review"));
      const told = item.decision && h(".columns", h(".stack", pathCards(shared.policy, item.decision).slice(0, 2)), card("What was said", history(item, held.veiled)));
      put(detail, h(".actions", back), said, item.error && notice("bad", item.error), h(".desk.keyless", cards), told);
    }
    const appeal = () =>
      call("POST", "v1/appeals", { body: { id, revision, note: held.note.value.trim() || null } }).then(
        () => open(item, notice("review", "It waits for a person, on the Review page.")),
        (error) => put(said, notice("bad", error.message)),
      );
    draw();
    main.focus({ preventScroll: true });
    scrollTo(0, 0);
  }

  const labels = h("datalist", { id: "labels" }, shared.policy.labels.map((value) => h("option", { value })));
  const names = { q: "Id or words", label: "Label", outcome: "Outcome", since: "From", until: "Until" };
  const own = h("label.tag", mine, reviewerName(shared) ? "Only my verdicts" : "Only my verdicts (type your name on the Review page first)");
  const form = h("form.card", { onsubmit }, h(".filters", Object.entries(names).map(([name, title]) => field(title, inputs[name]))), labels, h(".line", own, h("button.primary", "Find")));
  const overview = h(".stack", form, list);
  put(main, h(".heading", h("h1", "Find"), h("span.muted", "Days are in UTC")), overview, detail);
  inputs.q.focus();
  onsubmit();
}
