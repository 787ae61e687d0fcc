// Giving and undoing a verdict, so that the reviewer always learns what stands.

import { call } from "../api.js";
import { label } from "../dom.js";

const path = (item) => `v1/review/${encodeURIComponent(item.id)}`;

export const reviewerName = (shared) => shared.me.name ?? (localStorage.getItem("triage-reviewer")?.trim() || null);
// It tells this verdict from any other, so that sending it again is safe, and Undo takes back no one else's.
export const newToken = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

export function worded({ moderation }, choice) {
  if (moderation) return choice === moderation.clean_label ? "allowed" : ["blocked as ", label(choice ?? "none")];
  return choice === null ? "none of the labels" : label(choice);
}

// Returns `problem` in words unless it was saved, and `settled` if the item needs no more from this reviewer.
export async function giveVerdict(item, body) {
  const send = () => call("POST", path(item), { body: { revision: item.revision, ...body } }).catch((error) => error);
  let reply = await send();
  if (reply instanceof Error && !(reply.status < 500)) {
    const query = { revision: item.revision };
    const now = await call("GET", `v1/messages/${encodeURIComponent(item.id)}`, { query }).catch(() => null);
    if (!now) return { problem: `${reply.message} It is not known whether your verdict was saved. Give it again, which is safe.` };
    if (now.verdict?.at !== item.verdict?.at) reply = now.verdict?.label === body.label ? await send() : reply;
  }
  if (reply instanceof Error) return { problem: `Your verdict was not saved. ${reply.message.split(" To give a second")[0]}`, settled: [404, 409].includes(reply.status) };
  if (reply.yours) return { settled: true };
  return { problem: `Your verdict was not saved, because ${reply.verdict.reviewer ?? "another reviewer"} had given the same one. Theirs stands.`, settled: true };
}

export const undoVerdict = (item, query) => call("DELETE", path(item), { query: { revision: item.revision, ...query } });
