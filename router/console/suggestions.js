// The inside of one row in a list of labels, with its chance and nearest examples where it has them.

import { h, label, meter } from "./dom.js";
import { described } from "./search.js";
import { percent } from "./words.js";

export const SUGGESTED = 5;

export function suggestion(policy, { label: name, probability, examples }, first) {
  const about = described(policy, name);
  const quotes = (examples ?? []).slice(0, first ? 2 : 1);
  return h(
    "span.suggestion",
    h("span.line", label(name), probability != null && h("span.number", percent(probability))),
    probability != null && meter(probability, first ? "decided" : "plain"),
    about && h("small", about.slice(0, 600)),
    quotes.map((text) => h("q", { dir: "auto", title: text.slice(0, 1000) }, text.slice(0, 300))),
  );
}
