// The Try page: one message's path through the cascade.

import { call } from "../api.js";
import { card, field, h, key, notice, put } from "../dom.js";
import { pathCards } from "../path.js";

export function trial(main, shared) {
  const subject = h("input", { dir: "auto" });
  const text = h("textarea", { rows: 6, required: true, dir: "auto" });
  const path = h(".stack", { "aria-live": "polite" }, h(".card.empty", h("p.muted", "Its path through the cascade appears here.")));
  let turn = 0;

  async function onsubmit(event) {
    event.preventDefault();
    const mine = ++turn;
    const body = { text: text.value, subject: subject.value || null };
    const query = { trial: true, text: true, explain: true, examples: !("moderation" in shared.policy) };
    path.ariaBusy = "true";
    const decision = await call("POST", "v1/route", { body, query }).catch((error) => error);
    if (mine !== turn) return;
    path.ariaBusy = null;
    if (decision instanceof Error) {
      put(path, notice("bad", decision.message));
      return;
    }
    put(path, pathCards(shared.policy, decision));
  }

  const onkeydown = (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && form.requestSubmit();
  const submit = h(".actions", h("button.primary", "Route it", key("Ctrl ↵")));
  const form = h("form.card", { onsubmit, onkeydown }, field("Message", text), field("Subject, if any", subject), submit);
  const about = h("span.muted", "Nothing here is stored or counted.");
  put(main, h(".heading", h("h1", "Try"), about), h(".trial", form, path));
  text.focus();
}
