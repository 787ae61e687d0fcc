// A moderator's controls: Allow, Block and the categories, in the same places and on the same keys for every post.

import { h, key, label, meter, put } from "../dom.js";
import { described } from "../search.js";
import { percent } from "../words.js";

const DIGITS = 9;

// Adds its keys to `shortcuts`. While the post is veiled there are none, so that nobody judges what they have not seen.
export function moderatorControls(policy, { item, veiled }, judge, shortcuts) {
  const clean = policy.moderation.clean_label;
  const categories = policy.labels.filter((name) => name !== clean).toSorted();
  const { risk = null, scores = {}, unjudged = [] } = item.decision ?? {};
  const scored = categories.filter((name) => Object.hasOwn(scores, name));
  const likeliest = categories.length === 1 ? categories[0] : scored.toSorted((a, b) => scores[b] - scores[a])[0];
  const prompt = h("small.muted", { role: "status" }, veiled ? "Show the post to judge it." : "Or block it as:");

  function button(name, pressed, onclick, ...parts) {
    if (pressed && !veiled) shortcuts.set(pressed, onclick);
    return h(name, { onclick, disabled: veiled }, parts);
  }

  function block(event) {
    if (likeliest !== undefined) judge(likeliest, event);
    else put(prompt, h("b", "Choose the category to block it for:"));
  }

  function row(name, at) {
    const digit = at < DIGITS && String(at + 1);
    const score = scored.includes(name) ? scores[name] : null;
    const shown = unjudged.includes(name) ? "not judged" : score !== null && percent(score);
    const inside = [h("span.line", label(name), h("span.number", shown)), meter(score ?? 0, "bad"), described(policy, name) && h("small", described(policy, name))];
    return button("button.choice", digit, (event) => judge(name, event), digit && key(digit), h("span.suggestion", inside));
  }

  const unknown = item.decision ? "No model read this post" : "Hidden, so that your verdict can check the router";
  const controls = [
    h(".gauge.risk", h(".line", h("span.name", "Risk"), risk === null ? h("small.muted", unknown) : h("b", percent(risk))), meter(risk ?? 0, "bad")),
    h(
      ".sides",
      button("button.decided", "a", (event) => judge(clean, event), "Allow", key("A")),
      button("button.bad", "b", block, "Block", likeliest !== undefined && h("small", " as ", label(likeliest)), key("B")),
    ),
    prompt,
    h(categories.length > DIGITS ? ".choices.all" : ".choices", categories.map(row)),
  ];
  return { controls };
}
