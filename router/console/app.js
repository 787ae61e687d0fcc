// Signing in, the header, and which page is shown.
// A page is a function of (main, shared, signal). `shared` has `me`, the `policy` and the `status`, and sends an
// event named for either of the last two when it changes. The signal aborts when the page is left.

import { call, every, hasKey, session, setKey } from "./api.js";
import { appeals } from "./pages/appeals.js";
import { field, h, notice, put } from "./dom.js";
import { find } from "./pages/find.js";
import { live } from "./pages/live.js";
import { topics } from "./pages/topics.js";
import { policy } from "./pages/policy.js";
import { review } from "./pages/review.js";
import { trial } from "./pages/trial.js";
import { count, headline } from "./words.js";

const PAGES = new Map(Object.entries({ review, find, appeals, topics, policy, live, try: trial }).map(([name, page]) => [`#${name}`, page]));
const FOR_ADMINS = ["#policy", "#try"];
const [main, nav] = ["main", "nav"].map((tag) => document.querySelector(tag));
const [pill, waiting, trouble, theme, signOut] = ["standing", "waiting", "trouble", "theme", "sign-out"].map((id) =>
  document.getElementById(id),
);
const shared = Object.assign(new EventTarget(), { me: null, policy: null, status: null, refresh });
let page = new AbortController();
let signedIn = new AbortController();

function complain(words) {
  trouble.hidden = !words;
  if (trouble.textContent !== words) trouble.textContent = words;
}

async function refresh() {
  const { signal } = signedIn;
  try {
    const status = await call("GET", "v1/status");
    const changed = status.seal !== shared.policy.seal && (await call("GET", "v1/policy"));
    if (signal.aborted) return;
    Object.assign(shared, { status, policy: changed || shared.policy });
    const [tone, words] = headline(status);
    put(pill, { class: `chip ${tone}` }, words).hidden = false;
    put(waiting, count(status.review.depth)).hidden = !status.review.depth;
    complain(status.refused ? `policy.yaml was refused, so the earlier one is in use. ${status.refused}` : "");
    if (changed) shared.dispatchEvent(new Event("policy"));
    shared.dispatchEvent(new Event("status"));
  } catch (error) {
    if (!signal.aborted) complain(`${error.message} What you see may be out of date.`);
  }
}

const mayOpen = (hash) => shared.me.role === "admin" || !FOR_ADMINS.includes(hash);

function show() {
  if (nav.hidden) return;
  const hash = PAGES.has(location.hash) && mayOpen(location.hash) ? location.hash : "#review";
  for (const link of nav.children) link.ariaCurrent = link.hash === hash ? "page" : null;
  document.title = `${hash[1].toUpperCase()}${hash.slice(2)} · Triage`;
  page.abort();
  page = new AbortController();
  put(main).focus({ preventScroll: true });
  scrollTo(0, 0);
  PAGES.get(hash)(main, shared, page.signal);
}

async function enter() {
  try {
    shared.me = await call("GET", "v1/me");
    if (shared.me.role === "submit") return signIn("That key can only send messages. The console takes a review key or an admin key.");
    shared.policy = await call("GET", "v1/policy");
  } catch (error) {
    if (error.status === 401) return;
    complain(error.message);
    setTimeout(enter, 2000);
    return;
  }
  signedIn.abort();
  signedIn = new AbortController();
  await refresh();
  every(2, signedIn.signal, refresh);
  nav.hidden = false;
  const unused = "moderation" in shared.policy ? "#topics" : "#appeals";
  for (const link of nav.children) link.hidden = link.hash === unused || !mayOpen(link.hash);
  signOut.hidden = !hasKey();
  show();
}

function signIn(problem) {
  // First, since a page needs the key to give back what it holds.
  page.abort();
  signedIn.abort();
  setKey(null);
  complain("");
  nav.hidden = pill.hidden = signOut.hidden = true;
  const input = h("input", { type: "password", required: true, autocomplete: "current-password", pattern: "[ -~]+" });
  const onsubmit = (event) => {
    event.preventDefault();
    setKey(input.value.trim());
    enter();
  };
  const about = h("p.muted", "Enter your key. It is kept until you close this tab.");
  const said = problem && notice("bad", { role: "alert" }, problem);
  put(main, h("form.card.sign-in", { onsubmit }, h("h1", "Sign in"), about, field("Key", input), said, h("button.primary", "Sign in")));
  input.focus();
}

function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem("triage-theme") ?? "";
}

theme.onclick = () => {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (localStorage.getItem("triage-theme") ?? system) === "dark" ? "light" : "dark";
  if (next === system) localStorage.removeItem("triage-theme");
  else localStorage.setItem("triage-theme", next);
  applyTheme();
};
signOut.onclick = () => signIn();
session.addEventListener("refused", () => {
  if (hasKey() || !main.querySelector(".sign-in")) signIn(hasKey() && "That is not the service's key, or it was revoked.");
});
addEventListener("hashchange", show);
applyTheme();
enter();
