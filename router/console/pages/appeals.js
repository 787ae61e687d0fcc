// The Appeals page: it looks up what became of a message, and sends it to a person.

import { call } from "../api.js";
import { card, field, h, notice, put } from "../dom.js";
import { history } from "../desk/message.js";

export function appeals(main, shared) {
  const id = h("input", { required: true, maxlength: 256, dir: "auto" });
  const note = h("textarea", { rows: 2, maxlength: 2000, dir: "auto" });
  const text = h("textarea", { rows: 4, dir: "auto" });
  const found = h(".stack", { "aria-live": "polite" }, h(".card.empty", h("p.muted", "Its decision and its verdicts appear here.")));
  let turn = 0;

  const send = () => call("POST", "v1/appeals", { body: { id: id.value.trim(), note: note.value.trim() || null, text: text.value || null } });
  const lookUp = () => call("GET", `v1/messages/${encodeURIComponent(id.value.trim())}`);

  async function onsubmit(event) {
    event.preventDefault();
    const [mine, sends] = [++turn, event.submitter === sender];
    const report = await (sends ? send() : lookUp()).catch((error) => error);
    if (mine !== turn) return;
    if (report instanceof Error) {
      put(found, notice("bad", report.message));
      return;
    }
    if (sends) note.value = text.value = "";
    const waits = report.appeal?.open && notice("review", "It waits for a person, on the Review page.");
    put(found, card(h("bdi", `#${report.id}`), report.decision ? history(report) : h("p.muted", "It has no decision yet."), waits));
    shared.refresh();
  }

  // Look up comes first, so that Enter changes nothing.
  const sender = h("button.primary", "Send to a person");
  const fields = [field("Id", id), field("Why it is appealed", note), field("Its text, if it was never queued or has expired", text)];
  const form = h("form.card", { onsubmit }, fields, h(".actions", h("button", "Look up"), sender));
  const about = h("span.muted", "The decision stands until a person has judged it.");
  put(main, h(".heading", h("h1", "Appeals"), about), h(".trial", form, found));
  id.focus();
}
