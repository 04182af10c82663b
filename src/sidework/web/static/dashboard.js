// Every page works without this. It adds local times, questions, the live refresh, and keys.
"use strict";

const one = (selector, root = document) => root.querySelector(selector);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];

const TIMES = {
  clock: { hour: "numeric", minute: "2-digit" },
  day: { weekday: "short", hour: "numeric", minute: "2-digit" },
  full: { dateStyle: "medium", timeStyle: "long" },
};
const formats = Object.fromEntries(Object.entries(TIMES).map(([name, how]) => [name, new Intl.DateTimeFormat([], how)]));

function localize(root) {
  for (const time of all("time", root)) {
    const moment = new Date(time.dateTime);
    time.title = formats.full.format(moment);
    if (time.dataset.style in formats) time.textContent = formats[time.dataset.style].format(moment);
  }
  return root;
}

async function load(url, signal = AbortSignal.timeout(15000)) {
  // The address may have a password in it, which fetch refuses.
  const { pathname, search } = new URL(url);
  const options = { headers: { "X-Sidework-Refresh": "1" }, signal };
  const response = await fetch(location.origin + pathname + search, options);
  if (!response.ok) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  for (const each of all("noscript", page)) each.replaceChildren(); // This parser makes live fields of them.
  return localize(page);
}

// Selecting jobs

const jobs = (count) => `${count.toLocaleString("en")} job${count === 1 ? "" : "s"}`;

function selected() {
  const count = all("[name=id]:checked").length;
  if (one("[name=all]:checked")) return `${one(".toolbar label span").textContent.toLowerCase()} (on every page)`;
  return count ? jobs(count) : "";
}

// The count and the names of the selected jobs, for a question.
function selectionInFull(form) {
  if (one("[name=all]:checked")) {
    const count = Number(one("[name=count]", form).value);
    return `${count > 1 ? "all " : ""}${jobs(count)} in ${form.dataset.target}`;
  }
  const labels = all("[name=id]:checked").map((box) => box.dataset.label);
  const more = labels.length > 3 ? ` and ${labels.length - 3} more` : "";
  return `${jobs(labels.length)}, ${labels.slice(0, 3).join(", ")}${more},`;
}

// A search knows only the matches that it shows, so the server has to count the rest.
async function countMatches(form) {
  const url = new URL(location.href);
  url.searchParams.set("count", 1);
  one(".toolbar output").textContent = "Counting…";
  const { count, at } = one("#matching", await load(url, null)).dataset;
  one("[name=count]", form).value = count;
  one("[name=at]", form).value = at;
  showSelection();
}

function showSelection() {
  if (!one(".toolbar")) return;
  const boxes = all(".pick [name=id]"), count = boxes.filter((box) => box.checked).length, page = one("#whole-page");
  page.checked = count > 0 && count === boxes.length;
  page.indeterminate = count > 0 && count < boxes.length;
  one(".toolbar output").textContent = selected() && `Selected: ${selected()}`;
  for (const button of all(".toolbar button")) button.disabled = !selected();
}

document.addEventListener("change", ({ target }) => {
  if (target.id === "whole-page" || target.name === "all") {
    for (const box of all(".pick [name=id]")) box.checked = target.checked;
  }
  if (target.closest(".pick")) one("[name=all]").checked = false;
  showSelection();
});

// Actions

let isBusy = false; // From a press until its answer. Further presses do nothing.
let isCounted = false;

document.addEventListener("click", (event) => {
  if (event.target.closest("form[method=post] button") && event.detail > 1) event.preventDefault();
});

document.addEventListener("submit", async (event) => {
  const form = event.target, button = event.submitter, everything = one("[name=all]:checked", form);
  if (form.method !== "post") return;
  if (isBusy) return event.preventDefault();
  if (everything && !form.matches("[data-live]") && !isCounted) {
    event.preventDefault();
    isBusy = true;
    isCounted = await countMatches(form).then(() => true, () => false);
    isBusy = false;
    if (!isCounted) one(".toolbar output").textContent = "The jobs could not be counted. Try again.";
    else if (everything.checked) form.requestSubmit(button);
    isCounted = false;
    return;
  }
  let question = button?.dataset.ask ?? (everything && `${button.textContent}: {}?`);
  if (question && form.matches("#jobs")) question = question.replace("{}", () => selectionInFull(form));
  if (question && !confirm(question.replace(/,\?$/, "?"))) return event.preventDefault();
  isBusy = true;
  setTimeout(() => (isBusy = false), 10000); // The reader may have stopped the request.
  sessionStorage.setItem("sidework-scroll", JSON.stringify([location.href, scrollY]));
});

addEventListener("pageshow", () => (isBusy = false));

// The page that an action leads back to is scrolled as it was, so that each button stays where it is.
function showOutcome() {
  const [url, top] = JSON.parse(sessionStorage.getItem("sidework-scroll")) ?? [], notice = one(".outcome");
  sessionStorage.removeItem("sidework-scroll");
  if (!notice) return;
  if (url === location.href) scrollTo(0, top);
  setTimeout(() => notice.addEventListener("click", () => getSelection().isCollapsed && notice.remove()), 1000);
  setTimeout(() => notice.matches(":hover") || notice.remove(), 20000);
}

// Enter on a checkbox would press the form's first button.
document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && event.target.type === "checkbox") event.preventDefault();
});

// The server searches for a moment at a time. This asks on until the page is full.
async function searchOn() {
  let next;
  while ((next = one("[data-searching]")) && all("#jobs tbody tr").length < 25) {
    next.textContent = "Searching…";
    const more = await load(next.href).finally(() => (next.textContent = "Next"));
    if (!one("#jobs [rel=first]")) one("#jobs [rel=first]", more)?.remove();
    one("#jobs tbody").append(...all("#jobs tbody tr", more));
    one("#jobs footer").replaceWith(one("#jobs footer", more));
    if (!one("#jobs tbody tr") && one("#jobs .empty", more)) {
      one(".toolbar")?.remove();
      one("#jobs table").replaceWith(one("#jobs .empty", more));
    }
    showSelection();
  }
}

// The live refresh

function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeName !== fresh.nodeName || old.nodeType !== Node.ELEMENT_NODE) return old.replaceWith(fresh);
  for (const { name } of [...old.attributes]) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  const olds = [...old.childNodes], freshes = [...fresh.childNodes];
  freshes.forEach((child, index) => (olds[index] ? patch(olds[index], child) : old.append(child)));
  olds.slice(freshes.length).forEach((child) => child.remove());
}

// A part that the reader is using holds still, or a button could come to mean another row.
function isInUse(part) {
  const text = getSelection();
  return Boolean(one(":checked, :focus-visible, :active", part)) || (!text.isCollapsed && text.containsNode(part, true));
}

// What each control does, to what, and where it is.
function describeControls(links) {
  const controls = all("main :is(button, [type=checkbox])").map((control) => {
    const { x, y } = control.getBoundingClientRect();
    return [control.form?.dataset.target, control.value, Math.round(x), Math.round(y)];
  });
  return JSON.stringify([controls, links.map((link) => [link.href, Math.round(link.getBoundingClientRect().y)])]);
}

let isTouching = false;
for (const name of ["touchstart", "touchend", "touchcancel"]) {
  document.addEventListener(name, (event) => (isTouching = event.touches.length > 0), { passive: true });
}

const isAiming = () => isTouching || Boolean(one("main :is([data-live]:hover, :checked, button:focus-visible)"));

// Brings a part up to date, unless that would move or change a control that the reader may be about to press.
function update(part, fresh) {
  if (isBusy || isInUse(part)) return false;
  if (part.isEqualNode(fresh)) return true;
  const links = all("main a:hover"), before = describeControls(links), wasAiming = isAiming();
  const old = part.cloneNode(true), top = scrollY;
  patch(part, fresh);
  if (describeControls(links) === before) return true;
  if (wasAiming) {
    patch(part, old);
    scrollTo(scrollX, top);
    return false;
  }
  one("main").dataset.moved = "";
  setTimeout(() => delete one("main").dataset.moved, 700);
  return true;
}

const live = one("#live");
const isOn = () => sessionStorage.getItem("sidework-live") !== "off";

function showLive(state) {
  live.setAttribute("aria-pressed", isOn());
  live.textContent = live.dataset.state = isOn() ? state : "Paused";
}

async function refresh() {
  if (isOn() && !document.hidden) {
    try {
      const fresh = await load(location.href), parts = all("[data-live]");
      if (one("[data-away]")) return location.reload();
      if (!fresh.getElementById("live")) throw new Error("This is not the dashboard: a sign-in page, perhaps.");
      // On a form, `id` would give the fields of that name.
      const updated = parts.map((part) => update(part, fresh.getElementById(part.getAttribute("id")) ?? part));
      if (!isBusy) showSelection();
      showLive(updated.every(Boolean) ? "Live" : "Held");
    } catch {
      showLive("Offline");
    }
  }
  setTimeout(refresh, 2000);
}

live.addEventListener("click", () => {
  sessionStorage.setItem("sidework-live", isOn() ? "off" : "on");
  showLive("Live");
});

one("#theme").addEventListener("click", () => {
  const root = document.documentElement, usual = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const chosen = (root.dataset.theme || usual) === "dark" ? "light" : "dark";
  localStorage.setItem("sidework-theme", (root.dataset.theme = chosen === usual ? "" : chosen));
});

// "/" searches, "j" and "k" go through the rows, and "x" selects one.
document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.type === "search") return;
  const rows = all("main tbody tr").filter((row) => one("a, button", row)), row = event.target.closest("tr");
  const step = { j: 1, k: -1 }[event.key];
  if (event.key === "/") (one("main [type=search]") ?? one("[type=search]")).select();
  else if (step) rows[Math.max(rows.indexOf(row) + step, 0)]?.querySelector("a, button").focus();
  else if (event.key === "x") row?.querySelector("[type=checkbox]")?.click();
  else return;
  event.preventDefault();
});

localize(document);
showSelection();
showLive("Live");
one("#theme").hidden = false;
one("aside [aria-current]")?.scrollIntoView({ block: "nearest", inline: "center" });
live.hidden = !one("main:not([data-still]) :is([data-live], [data-away])");
showOutcome();
if (!live.hidden) setTimeout(refresh, 2000);
searchOn().catch(() => {}); // The link is still there to follow.
