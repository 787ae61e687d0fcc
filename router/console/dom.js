// Pages are built from nodes and never from markup, so users' text stays text.

export function h(name, ...parts) {
  const [tag, ...classes] = name.split(".");
  const node = document.createElement(tag || "div");
  node.classList.add(...classes);
  return fill(node, parts);
}

export function svg(tag, ...parts) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), parts);
}

export function put(node, ...parts) {
  node.replaceChildren();
  return fill(node, parts);
}

// For what is drawn on a timer. Parts that have not changed stay, with their selection, focus and scrolling.
export function redraw(node, ...parts) {
  const fresh = [...fill(document.createElement("div"), parts).children];
  if (fresh.length !== node.children.length) return put(node, fresh);
  fresh.forEach((part, at) => part.isEqualNode(node.children[at]) || node.children[at].replaceWith(part));
  return node;
}

// A plain object holds attributes, listeners (onclick) and custom properties (--share).
function fill(node, parts) {
  for (const part of parts.flat(Infinity)) {
    if (part == null || part === false || part === "") continue;
    if (part instanceof Node || typeof part !== "object") {
      node.append(part);
      continue;
    }
    for (const [key, value] of Object.entries(part)) {
      if (key.startsWith("on")) node.addEventListener(key.slice(2), value);
      else if (key.startsWith("--")) node.style.setProperty(key, value);
      else if (value != null && value !== false) node.setAttribute(key, value === true ? "" : value);
    }
  }
  return node;
}

export const label = (name) => h("bdi.label", name.split(/(?<=_)/).map((part) => [part, h("wbr")]));
export const key = (name) => h("kbd", { "aria-hidden": "true" }, name);
export const card = (title, ...parts) => h("section.card", h("h2", title), parts);
export const field = (name, input) => h("label.field", h("span", name), input);
export const notice = (tone, ...parts) => h(`p.notice.${tone}`, parts);

// The text, with each of these words marked wherever it stands by itself. They hold only letters, digits and apostrophes.
export function marked(text, words = []) {
  if (!words.length) return text;
  const spaced = "[\\p{sc=Latin}\\p{sc=Cyrillic}\\p{sc=Greek}\\p{N}]";
  const whole = (word) => (new RegExp(spaced, "u").test(word) ? `(?<!${spaced})${word}(?!${spaced})` : word);
  return text.split(new RegExp(`(${words.map(whole).join("|")})`, "iu")).map((part, at) => (at % 2 ? h("mark", part) : part));
}

export function figure(name, value, note, tone) {
  return h(".figure", h("span.name", tone && h(`i.dot.${tone}`), name), h("b", value), h("small", note));
}

export function meter(share, tone, mark) {
  const tick = mark != null && h("i.mark", { "--share": mark });
  return h(`span.meter.${tone}`, { "aria-hidden": "true" }, h("i", { "--share": share }), tick);
}

export function table(header, rows) {
  const head = h("thead", h("tr", header.map((name) => h("th", { scope: "col" }, name))));
  const body = h("tbody", rows.map((row) => h("tr", row.map((cell) => h("td", cell)))));
  return h(".scroll", { tabindex: 0 }, h("table", head, body));
}
