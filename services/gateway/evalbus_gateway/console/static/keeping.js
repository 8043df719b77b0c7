// What was typed outlives each new drawing of the page. It is carried in memory and never stored,
// since it may hold secrets.

import { confirmSession, fetchPage, on, showRefusal } from "./page.js";

const KEPT = "main form[data-keep]";
const CONTROLS = "main form :is(input:not([type=hidden]), select, textarea)";
const PAUSE_MILLISECONDS = 300;
let isEdited = false;

// When each control was last typed in, and any of them.
const typedAt = new WeakMap();
let lastTypedAt = -Infinity;
let composing = null;

const controlsIn = (page) => [...page.querySelectorAll(CONTROLS)];
// The language is in a cookie.
const stateOf = (form) => `${document.cookie} ${form ? new URLSearchParams(new FormData(form)) : ""}`;
export const pause = () => new Promise((resolve) => setTimeout(resolve, PAUSE_MILLISECONDS));

// Rows are numbered anew when blank ones are dropped, so a row is known by its first text that is always posted.
function firstTextOf(row) {
  const isAlwaysPosted = (input) => !row.contains(input.closest("[data-when]"));
  return [...(row?.querySelectorAll("input[type=text]") ?? [])].find(isAlwaysPosted)?.value ?? "";
}

function identity(control) {
  const row = firstTextOf(control.closest(".row"));
  const option = ["checkbox", "radio"].includes(control.type) ? control.value : "";
  return JSON.stringify([control.name.replace(/\[\d+\]/g, ""), row, option]);
}

// A form as it was when it was sent. Its user may type on until the reply is drawn.
export class Sent {
  #at;
  #focused;
  #state;
  #identities;

  // Without a `form`, the page is only fetched again.
  constructor(form) {
    this.form = form;
    this.#at = performance.now();
    this.#focused = document.activeElement;
  }

  // Resolves to the reply, once the typing pauses. What `onlyDraws` is sent again until it has all.
  async ask(request, onlyDraws) {
    for (;;) {
      this.#note();
      const reply = await request();
      while (this.#isTypingOn()) await pause();
      if (!onlyDraws || this.form?.isConnected === false || stateOf(this.form) === this.#state) return reply;
    }
  }

  get typedSince() {
    return controlsIn(document).filter((control) => typedAt.get(control) > this.#at);
  }

  get hasMovedOn() {
    const active = document.activeElement;
    return active.matches(CONTROLS) && (active !== this.#focused || this.typedSince.includes(active));
  }

  // The server draws a row by the first text that it was sent.
  identityOf(control) {
    return this.#identities.get(control) ?? identity(control);
  }

  // False if the reply would undo a change: it has a row that was since removed, or lacks one typed in.
  fitsIn(page) {
    if (stateOf(this.form) === this.#state) return true;
    const mine = Map.groupBy(controlsIn(document), (control) => this.identityOf(control));
    const theirs = Map.groupBy(controlsIn(page), identity);
    const hasItsPlace = (name) => mine.get(name).length === theirs.get(name)?.length;
    const isWhole = [...this.#identities.keys()].every((control) => control.isConnected);
    return isWhole && this.typedSince.map((control) => this.identityOf(control)).every(hasItsPlace);
  }

  #note() {
    const own = controlsIn(document).filter((control) => control.form === this.form);
    this.#identities = new Map(own.map((control) => [control, identity(control)]));
    this.#state = stateOf(this.form);
  }

  #isTypingOn() {
    const isRecent = lastTypedAt > Math.max(this.#at, performance.now() - PAUSE_MILLISECONDS);
    return isRecent || composing === document.activeElement;
  }
}

// The control of the new page for each of the `old` ones. A row that was just added has no old ones.
function successors(old, sent) {
  const drawn = controlsIn(document).filter((control) => !control.closest(".added"));
  const waiting = Map.groupBy(drawn, identity);
  return new Map(old.map((control) => [control, waiting.get(sent.identityOf(control))?.shift()]));
}

function carry(old, control) {
  const isOffered = !control.options || [...control.options].some((option) => option.value === old.value);
  if (old.type === "file") control.files = old.files;
  else if (isOffered) Object.assign(control, { value: old.value, checked: old.checked });
}

// The server draws the form as it was `sent`, but for its secrets and hidden parts. The rest is copied.
export function swap(part, page, sent) {
  const boxes = () => [...document.querySelectorAll("main details[id]")];
  const [old, typedSince, active] = [controlsIn(document), sent.typedSince, document.activeElement];
  const caret = [active.selectionStart, active.selectionEnd, active.selectionDirection];
  const isUnknown = (each) => each.matches("[type=password], [data-when]:disabled *") || each.form !== sent.form;
  const unknown = old.filter((each) => isUnknown(each) || typedSince.includes(each));
  const open = new Set(boxes().filter((box) => box.open).map((box) => box.id));
  document.querySelector(part).replaceWith(page.querySelector(part));
  const next = successors(old, sent);
  const isUndrawn = (each) => each.matches("[data-redraw]") && next.get(each) && next.get(each).value !== each.value;
  const undrawn = typedSince.find(isUndrawn);
  unknown.filter((each) => next.get(each)).forEach((each) => carry(each, next.get(each)));
  boxes().forEach((box) => (box.open ||= open.has(box.id)));
  document.dispatchEvent(new Event("swapped"));
  next.get(active)?.focus();
  if (Number.isInteger(caret[0]) && Number.isInteger(next.get(active)?.selectionStart)) next.get(active).setSelectionRange(...caret);
  next.get(undrawn)?.dispatchEvent(new Event("change", { bubbles: true }));
}

// Draws the page again, as in another language. `form` is posted, and the server does not act on it.
// Resolves to false if it gave way to a later sending of that form, whose reply draws it.
export async function redraw(form = document.querySelector("main [data-keep=redraw]")) {
  const shownOnce = document.querySelector("main:has(.secret)");
  if (!isEdited && !shownOnce) return location.reload();
  const sent = new Sent(document.getElementById("signed-out") ? form : null);
  if (!(await confirmSession())) return;
  const body = () => new URLSearchParams([...new FormData(sent.form), ["_redraw", "1"]]);
  const request = () => fetchPage(location.href, sent.form ? { method: "POST", body: body() } : {});
  const { response, page } = await sent.ask(request, true);
  if (form && (form.ariaBusy || !form.isConnected)) return false;
  if (!response.ok || response.redirected) return showRefusal(page);
  document.documentElement.lang = page.documentElement.lang;
  document.title = page.title;
  if (shownOnce) page.querySelector("main").replaceWith(shownOnce.cloneNode(true));
  swap("body", page, sent);
}

export function editedForm() {
  return isEdited ? document.querySelector(KEPT) : null;
}

export function markEdited(edited = true) {
  isEdited = edited;
}

on("input", CONTROLS, (control) => typedAt.set(control, (lastTypedAt = performance.now())));
on("compositionstart", CONTROLS, (control) => (composing = control));
on("compositionend", CONTROLS, () => (composing = null));
on("input", KEPT, () => markEdited());
on("click", `${KEPT} :is([data-remove-row], [name=_add])`, () => markEdited());
addEventListener("beforeunload", (event) => {
  if (isEdited && document.getElementById("signed-out")) event.preventDefault();
});
