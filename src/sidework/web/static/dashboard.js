// Adds local times, confirmations, live refresh and keyboard shortcuts to the dashboard.
// Every page also works without JavaScript.
"use strict";

const find = (selector, root = document) => root.querySelector(selector);
const findAll = (selector, root = document) => [...root.querySelectorAll(selector)];

const TIME_STYLES = {
  clock: { hour: "numeric", minute: "2-digit" },
  day: { weekday: "short", hour: "numeric", minute: "2-digit" },
  full: { dateStyle: "medium", timeStyle: "long" },
};
const formats = {};
for (const [name, options] of Object.entries(TIME_STYLES)) {
  formats[name] = new Intl.DateTimeFormat([], options);
}

// Rewrites each <time> element in the browser's time zone.
function localize(root) {
  for (const time of findAll("time", root)) {
    const moment = new Date(time.dateTime);
    time.title = formats.full.format(moment);
    const format = formats[time.dataset.style];
    if (format) time.textContent = format.format(moment);
  }
  return root;
}

async function fetchPage(url, signal = AbortSignal.timeout(15000)) {
  // The URL may contain a password, which fetch refuses.
  const { pathname, search } = new URL(url);
  const options = { headers: { "X-Sidework-Refresh": "1" }, signal };
  const response = await fetch(location.origin + pathname + search, options);
  if (!response.ok) throw new Error(response.statusText);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  // DOMParser turns the contents of <noscript> into real form fields.
  for (const noscript of findAll("noscript", page)) noscript.replaceChildren();
  return localize(page);
}

// Selecting jobs

const countOfJobs = (count) => `${count.toLocaleString("en")} job${count === 1 ? "" : "s"}`;

function selectionSummary() {
  const count = findAll("[name=id]:checked").length;
  if (find("[name=all]:checked")) {
    return `${find(".toolbar label span").textContent.toLowerCase()} (on every page)`;
  }
  return count ? countOfJobs(count) : "";
}

// The count and the names of the selected jobs, for a confirmation.
function describeSelection(form) {
  if (find("[name=all]:checked")) {
    const count = Number(find("[name=count]", form).value);
    return `${count > 1 ? "all " : ""}${countOfJobs(count)} in ${form.dataset.target}`;
  }
  const labels = findAll("[name=id]:checked").map((box) => box.dataset.label);
  const more = labels.length > 3 ? ` and ${labels.length - 3} more` : "";
  return `${countOfJobs(labels.length)}, ${labels.slice(0, 3).join(", ")}${more},`;
}

// A search page knows only the matches that it shows, so the server must count them all.
async function countMatches(form) {
  const url = new URL(location.href);
  url.searchParams.set("count", 1);
  find(".toolbar output").textContent = "Counting…";
  const { count, at } = find("#matching", await fetchPage(url, null)).dataset;
  find("[name=count]", form).value = count;
  find("[name=at]", form).value = at;
  showSelection();
}

function showSelection() {
  if (!find(".toolbar")) return;
  const boxes = findAll(".pick [name=id]");
  const count = boxes.filter((box) => box.checked).length;
  const page = find("#whole-page");
  page.checked = count > 0 && count === boxes.length;
  page.indeterminate = count > 0 && count < boxes.length;
  const summary = selectionSummary();
  find(".toolbar output").textContent = summary ? `Selected: ${summary}` : "";
  for (const button of findAll(".toolbar button")) button.disabled = !summary;
}

document.addEventListener("change", ({ target }) => {
  if (target.id === "whole-page" || target.name === "all") {
    for (const box of findAll(".pick [name=id]")) box.checked = target.checked;
  }
  if (target.closest(".pick")) find("[name=all]").checked = false;
  showSelection();
});

// Actions

let isSubmitting = false; // While it is true, further clicks do nothing.
let isCounted = false; // True while a form is submitted again after its matches were counted.

// Ignores the second click of a double click.

document.addEventListener("click", (event) => {
  if (event.target.closest("form[method=post] button") && event.detail > 1) event.preventDefault();
});

document.addEventListener("submit", async (event) => {
  const form = event.target;
  const button = event.submitter;
  const everything = find("[name=all]:checked", form);
  if (form.method !== "post") return;
  if (isSubmitting) return event.preventDefault();
  if (everything && !form.matches("[data-live]") && !isCounted) {
    event.preventDefault();
    isSubmitting = true;
    isCounted = await countMatches(form).then(() => true, () => false);
    isSubmitting = false;
    if (!isCounted) {
      find(".toolbar output").textContent = "The jobs could not be counted. Try again.";
    } else if (everything.checked) {
      form.requestSubmit(button);
    }
    isCounted = false;
    return;
  }
  // In a question, {} stands for the selected jobs.
  let question = button?.dataset.ask;
  if (question === undefined && everything) question = `${button.textContent}: {}?`;
  if (question && form.matches("#jobs")) {
    question = question.replace("{}", () => describeSelection(form));
  }
  if (question && !confirm(question.replace(/,\?$/, "?"))) return event.preventDefault();
  isSubmitting = true;
  setTimeout(() => (isSubmitting = false), 10000); // The user may have cancelled the request.
  sessionStorage.setItem("sidework-scroll", JSON.stringify([location.href, scrollY]));
});

addEventListener("pageshow", () => (isSubmitting = false));

// After an action, restores the scroll position so that no button moves. Hides the notice later.
function showOutcome() {
  const [url, top] = JSON.parse(sessionStorage.getItem("sidework-scroll")) ?? [];
  const notice = find(".outcome");
  sessionStorage.removeItem("sidework-scroll");
  if (!notice) return;
  if (url === location.href) scrollTo(0, top);
  const dismiss = () => {
    if (getSelection().isCollapsed) notice.remove();
  };
  setTimeout(() => notice.addEventListener("click", dismiss), 1000);
  setTimeout(() => {
    if (!notice.matches(":hover")) notice.remove();
  }, 20000);
}

// Enter on a checkbox would press the form's first button.
document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && event.target.type === "checkbox") event.preventDefault();
});

// The server searches for about 50 ms per request, so this requests more until the page is full.
async function continueSearch() {
  let next;
  while ((next = find("[data-searching]")) && findAll("#jobs tbody tr").length < 25) {
    next.textContent = "Searching…";
    const more = await fetchPage(next.href).finally(() => (next.textContent = "Next"));
    if (!find("#jobs [rel=first]")) find("#jobs [rel=first]", more)?.remove();
    find("#jobs tbody").append(...findAll("#jobs tbody tr", more));
    find("#jobs footer").replaceWith(find("#jobs footer", more));
    if (!find("#jobs tbody tr") && find("#jobs .empty", more)) {
      find(".toolbar")?.remove();
      find("#jobs table").replaceWith(find("#jobs .empty", more));
    }
    showSelection();
  }
}

// Live refresh

// Changes `old` to match `fresh`, and keeps the nodes that are the same.
function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeName !== fresh.nodeName || old.nodeType !== Node.ELEMENT_NODE) {
    return old.replaceWith(fresh);
  }
  for (const { name } of [...old.attributes]) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const oldChildren = [...old.childNodes];
  const newChildren = [...fresh.childNodes];
  newChildren.forEach((child, index) => {
    if (index < oldChildren.length) patch(oldChildren[index], child);
    else old.append(child);
  });
  oldChildren.slice(newChildren.length).forEach((child) => child.remove());
}

// A part that is in use is not refreshed, because a button could then apply to another row.
function isInUse(part) {
  const text = getSelection();
  const hasSelectedText = !text.isCollapsed && text.containsNode(part, true);
  return hasSelectedText || Boolean(find(":checked, :focus-visible, :active", part));
}

// Returns the action, target and position of each control, as a string that can be compared.
function describeControls(links) {
  const controls = findAll("main :is(button, [type=checkbox])").map((control) => {
    const { x, y } = control.getBoundingClientRect();
    return [control.form?.dataset.target, control.value, Math.round(x), Math.round(y)];
  });
  const places = links.map((link) => [link.href, Math.round(link.getBoundingClientRect().y)]);
  return JSON.stringify([controls, places]);
}

let isTouching = false;
const trackTouches = (event) => (isTouching = event.touches.length > 0);
for (const name of ["touchstart", "touchend", "touchcancel"]) {
  document.addEventListener(name, trackTouches, { passive: true });
}

function mayBeAboutToClick() {
  return isTouching || Boolean(find("main :is([data-live]:hover, :checked, button:focus-visible)"));
}

// Updates a part of the page, unless that would move or change a control that the user may be
// about to click. Returns whether the part is up to date.
function update(part, fresh) {
  if (isSubmitting || isInUse(part)) return false;
  if (part.isEqualNode(fresh)) return true;
  const links = findAll("main a:hover");
  const before = describeControls(links);
  const aboutToClick = mayBeAboutToClick();
  const old = part.cloneNode(true);
  const top = scrollY;
  patch(part, fresh);
  if (describeControls(links) === before) return true;
  if (aboutToClick) {
    patch(part, old);
    scrollTo(scrollX, top);
    return false;
  }
  // Controls have moved, so the style sheet makes them ignore clicks for a moment.
  find("main").dataset.moved = "";
  setTimeout(() => delete find("main").dataset.moved, 700);
  return true;
}

const live = find("#live");
const isLiveOn = () => sessionStorage.getItem("sidework-live") !== "off";

function showLive(state) {
  live.setAttribute("aria-pressed", isLiveOn());
  live.textContent = live.dataset.state = isLiveOn() ? state : "Paused";
}

async function refresh() {
  if (isLiveOn() && !document.hidden) {
    try {
      const fresh = await fetchPage(location.href);
      const parts = findAll("[data-live]");
      if (find("[data-unavailable]")) return location.reload();
      // The host app may have answered with its sign-in page.
      if (!fresh.getElementById("live")) throw new Error("The response is not the dashboard.");
      // On a form, `part.id` would return the fields named "id".
      const freshPart = (part) => fresh.getElementById(part.getAttribute("id")) ?? part;
      const updated = parts.map((part) => update(part, freshPart(part)));
      if (!isSubmitting) showSelection();
      showLive(updated.every(Boolean) ? "Live" : "Held");
    } catch {
      showLive("Offline");
    }
  }
  setTimeout(refresh, 2000);
}

live.addEventListener("click", () => {
  sessionStorage.setItem("sidework-live", isLiveOn() ? "off" : "on");
  showLive("Live");
});

find("#theme").addEventListener("click", () => {
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const current = root.dataset.theme || system;
  const chosen = current === "dark" ? "light" : "dark";
  root.dataset.theme = chosen === system ? "" : chosen;
  localStorage.setItem("sidework-theme", root.dataset.theme);
});

// "/" searches, "j" and "k" go through the rows, and "x" selects one.
document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.type === "search") return;
  const rows = findAll("main tbody tr").filter((row) => find("a, button", row));
  const row = event.target.closest("tr");
  const step = { j: 1, k: -1 }[event.key];
  if (event.key === "/") (find("main [type=search]") ?? find("[type=search]")).select();
  else if (step) rows[Math.max(rows.indexOf(row) + step, 0)]?.querySelector("a, button").focus();
  else if (event.key === "x") row?.querySelector("[type=checkbox]")?.click();
  else return;
  event.preventDefault();
});

localize(document);
showSelection();
showLive("Live");
find("#theme").hidden = false;
find("aside [aria-current]")?.scrollIntoView({ block: "nearest", inline: "center" });
live.hidden = !find("main:not([data-no-refresh]) :is([data-live], [data-unavailable])");
showOutcome();
if (!live.hidden) setTimeout(refresh, 2000);
continueSearch().catch(() => {}); // After an error, the user can still follow the Next link.
