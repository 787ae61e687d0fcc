// The Live page: what is wrong, whether the certificate stands, the flow through the tiers, the queues and latency.

import { alarmCard, auditCard, warningCard } from "../audits.js";
import { card, figure, h, notice, put, redraw, table } from "../dom.js";
import { count, headline, percent, reason, span, sum } from "../words.js";

const RATE_OVER_MS = 30_000;
const OUTCOMES = { decided: "decided", review: "not automated", escalated: "passed on" };

export function live(main, shared, signal) {
  const body = h(".stack");
  const readings = [];
  let since = null;
  function onclick({ currentTarget }) {
    since = since ? null : shared.status;
    put(currentTarget, since ? "Show all time" : "Count from now");
    draw();
  }

  function rate(status) {
    const now = { at: performance.now(), total: sum(status.decisions.map((each) => each.count)) };
    readings.push(now);
    while (now.at - readings[0].at > RATE_OVER_MS) readings.shift();
    const [first] = readings;
    return now.at - first.at > 1000 && `${count((60_000 * (now.total - first.total)) / (now.at - first.at))} a minute now`;
  }

  function draw() {
    const { status, policy } = shared;
    if (!status) return;
    const [tone, title, sentence] = headline(status);
    const more = status.problems.filter((each) => each.title !== title).map((each) => notice("bad", h("b", `${each.title}. `), each.advice));
    const decisions = counted(status, since);
    const all = total(decisions);
    const automated = total(decisions, (each) => each.outcome === "decided");
    const oldest = (queue) => (queue.depth ? `oldest ${span(queue.oldest_seconds)}` : "");
    const waiting = { depth: sum(status.tiers.map((it) => it.depth)), oldest_seconds: Math.max(0, ...status.tiers.map((it) => it.oldest_seconds)) };
    const tiles = [
      figure("Messages", count(all), rate(status)),
      figure("Automated", all ? percent(automated / all) : "–", `${count(automated)} messages`, "decided"),
      figure("Waiting for a model", count(waiting.depth), oldest(waiting), "escalated"),
      figure("Waiting for a person", count(status.review.depth), oldest(status.review), "review"),
    ];
    redraw(
      body,
      h(`section.card.overview.${tone}`, h(".banner", h("h2", title), h("p.muted", sentence)), more, h(".figures.wide", tiles)),
      alarmCard(status),
      status.moderation && posts(status.moderation, since?.moderation),
      h(
        ".columns",
        h(".stack", status.helpdesk && helpdesk(status.helpdesk), auditCard(status.audits), warningCard(status.audits)),
        h(".stack", flow(policy, decisions), queues(status), latency(status.latency, since?.latency)),
      ),
    );
  }

  put(main, h(".heading", h("h1", "Live"), h("span.muted", "Over all processes"), h("button", { onclick }, "Count from now")), body);
  shared.addEventListener("status", draw, { signal });
  draw();
}

const total = (decisions, test = () => true) => sum(decisions.filter(test).map((each) => each.count));

function counted(status, since) {
  const same = (a) => (b) => ["path", "tier", "outcome", "reason"].every((name) => a[name] === b[name]);
  return status.decisions.map((each) => ({ ...each, count: each.count - total(since?.decisions ?? [], same(each)) }));
}

function posts(now, since) {
  const of = (name) => now[name] - (since?.[name] ?? 0);
  const all = sum(["allowed", "reviewed", "blocked"].map(of));
  const tile = (title, name, tone) => figure(title, count(of(name)), all > 0 && percent(of(name) / all), tone);
  const [blocks, allows] = ["blocks_overturned", "allows_overturned"].map(of);
  const overturned = figure("Overturned", count(blocks + allows), `Blocks ${count(blocks)} · allows ${count(allows)} · appeals ${count(of("appealed"))}`, "escalated");
  return card("Posts", h(".figures.wide", tile("Allowed", "allowed", "decided"), tile("Reviewed", "reviewed", "review"), tile("Blocked", "blocked", "bad"), overturned));
}

// A decision names its last tier, so a tier saw its own and those of every later one.
function flow(policy, decisions) {
  const all = total(decisions);
  if (!all) return card("Flow through the tiers", h("p.muted", "No message has been decided yet."));
  const named = decisions.filter((each) => each.count).map((each) => each.tier);
  const stages = new Set([...(named.includes(null) ? [null] : []), ...policy.tiers.map((tier) => tier.name), ...named]);
  let reached = all;
  const rows = [...stages].map((tier) => {
    const [decided, review] = ["decided", "review"].map((outcome) => total(decisions, (it) => it.tier === tier && it.outcome === outcome));
    const saw = reached;
    reached -= decided + review;
    const parts = Object.entries({ decided, review, escalated: reached });
    const words = parts.filter(([, n]) => n).map(([tone, n]) => h("span", h(`i.dot.${tone}`), `${count(n)} ${OUTCOMES[tone]}`));
    return h(
      ".gauge",
      h(".line", h("b", tier === null ? "Before any model" : `Tier ${tier}`), h("span.muted", `saw ${count(saw)}`)),
      h(".split", saw < all && h("i.gap", { "--share": 1 - saw / all }), parts.map(([tone, n]) => n > 0 && h(`i.${tone}`, { "--share": n / all }))),
      h("small.legend", words),
    );
  });
  const held = decisions.filter((each) => each.outcome === "review" && each.count);
  const reasons = [...new Set(held.map((each) => each.reason))].map((name) => [name, total(held, (each) => each.reason === name)]);
  const why = reasons.sort((a, b) => b[1] - a[1]).map(([name, n]) => [reason(name), count(n), percent(n / all)]);
  return card("Flow through the tiers", rows, why.length > 0 && table(["Not automated because", "Messages", "Share"], why));
}

function queues({ tiers, review, dead }) {
  const row = (name, queue) => [
    name,
    count(queue.depth),
    count(queue.taken),
    queue.depth ? span(queue.oldest_seconds) : "–",
    queue.workers === 0 && queue.depth ? h("span.chip.bad", "None") : (queue.workers ?? "–"),
  ];
  const rows = [...tiers.map((tier) => row(`Tier ${tier.name}`, tier)), row("Review", review), row("Dead letters", dead)];
  return card("Queues", table(["Queue", "Depth", "Taken", "Oldest", "Workers"], rows));
}

function helpdesk({ mode, paused, waiting, trouble, refused, refusals }) {
  const rows = refusals.map(({ ticket, at, cause }) => [h("bdi", ticket), new Date(1000 * at).toLocaleString(), cause]);
  return card(
    "Helpdesk",
    h(
      ".figures",
      figure("Writes", paused ? "Paused" : mode === "live" ? "Live" : "Shadow"),
      figure("Waiting", count(waiting)),
      figure("Refused", count(refused), "in seven days", refused > 0 && "review"),
    ),
    trouble && notice("bad", trouble),
    refused > 0 && h(".refusals", table(["Ticket", "When", "Refused, whole or in part, because"], rows)),
  );
}

function latency(now, since) {
  const bound = (at) => (at < now.bounds_ms.length ? `≤ ${span(now.bounds_ms[at] / 1000)}` : `> ${span(now.bounds_ms.at(-1) / 1000)}`);
  const rows = Object.entries({ route: "Decided at once", queue: "Queued" }).map(([path, name]) => {
    const counts = now[path].map((n, at) => n - (since?.[path][at] ?? 0));
    const within = (share) => (sum(counts) ? bound(counts.findIndex((_, at) => sum(counts.slice(0, at + 1)) >= share * sum(counts))) : "–");
    return [name, within(0.5), within(0.95), within(0.99)];
  });
  return card("Time to a decision", table(["Path", "Half", "95%", "99%"], rows));
}
