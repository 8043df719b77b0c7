// A page's other actions use what is saved, and then leave the page. Beside an edited form they ask first.

import { send } from "./forms.js";
import { editedForm, markEdited, swap } from "./keeping.js";
import { on } from "./page.js";

const ACTIONS = "form[method=post][action], main header a.button";
const banner = () => document.getElementById("unsaved");
const addressOf = (action) => action.getAttribute("action") ?? action.getAttribute("href");
const opensElsewhere = (event) => event.ctrlKey || event.metaKey || event.shiftKey;

let held = null;
let isLetThrough = false;

function holdUp(event) {
  const action = event.target.closest(event.type === "submit" ? "form" : "a");
  const form = editedForm();
  if (!form || isLetThrough || !action?.matches(ACTIONS) || opensElsewhere(event)) return;
  if (addressOf(action) === `${location.pathname}/delete`) return; // The edits go with their entry.
  event.preventDefault();
  event.stopPropagation();
  held = addressOf(action);
  banner().querySelector("[data-unsaved=save]").hidden = !form.querySelector("[data-save]");
  banner().hidden = false;
  banner().focus();
}

// The page may have been drawn again, so the action is found by its address.
const heldAction = () => [...document.querySelectorAll(ACTIONS)].find((action) => addressOf(action) === held);

function goOn() {
  const action = heldAction();
  if (action?.matches("a")) {
    markEdited(false);
    return action.click();
  }
  isLetThrough = true;
  action?.requestSubmit();
  isLetThrough = false;
}

// The saved page has the action with its new revision. If the save is refused, the action is dropped.
function saveAndGoOn() {
  const form = editedForm();
  if (!form?.reportValidity()) return;
  send(form, null, (page, sent) => {
    swap("main", page, sent);
    document.querySelectorAll("main [type=password]").forEach((secret) => (secret.value = ""));
    goOn();
  });
}

const goBack = () => heldAction()?.querySelector("button")?.focus();

on("click", "[data-unsaved]", (button) => {
  banner().hidden = true;
  ({ save: saveAndGoOn, drop: goOn, back: goBack })[button.dataset.unsaved]();
});
on("click", "[data-starts-over] a", (link, event) => {
  if (!editedForm() || opensElsewhere(event)) return;
  if (confirm(link.closest("[data-starts-over]").dataset.startsOver)) markEdited(false);
  else event.preventDefault();
});
document.addEventListener("submit", holdUp, { capture: true });
document.addEventListener("click", holdUp, { capture: true });
