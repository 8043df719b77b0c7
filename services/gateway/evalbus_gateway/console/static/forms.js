// Forms are posted without leaving the page, so a refusal loses neither the place nor a password.

import { showWhatIsHeld } from "./holding.js";
import { Sent, markEdited, redraw, swap } from "./keeping.js";
import { clearProblem, confirmSession, fetchPage, on, showProblem, showRefusal } from "./page.js";

// `data-when="protocol=openai|tgi"` shows a fieldset, and posts it, only for those values.
export function applyConditions() {
  for (const fieldset of document.querySelectorAll("fieldset[data-when]")) {
    const [name, values] = fieldset.dataset.when.split("=");
    const control = fieldset.form.elements.namedItem(name);
    const value = control.type === "checkbox" ? String(control.checked) : control.value;
    fieldset.disabled = fieldset.hidden = values.split("|").includes(value) === ("negated" in fieldset.dataset);
  }
  showWhatIsHeld();
}

function reveal(element) {
  for (let box = element.closest("details"); box; box = box.parentElement.closest("details")) {
    box.open = true;
  }
}

// The page that a caution stands in front of, with whatever was typed in it.
let behindCaution = null;

function showReply(page, sent) {
  const { hasMovedOn, typedSince } = sent;
  const isCautionPage = page.querySelector("main form[action] [data-dismiss]");
  behindCaution = isCautionPage ? (behindCaution ?? document.querySelector("main")) : null;
  swap("main", page, sent);
  if (typedSince.length) document.querySelector(".result[data-of-the-form]")?.remove();
  else if (document.querySelector("main :is(.secret, [data-saved])")) markEdited(false);
  document.querySelectorAll("[data-newer]").forEach(reveal);
  const wanted = ["[aria-invalid]:enabled", ".problem[tabindex]", ".added :is(input:not([type=hidden]), select):enabled", ".result"];
  const target = wanted.map((selector) => document.querySelector(selector)).find(Boolean);
  if (target) reveal(target);
  if (!hasMovedOn) target?.focus();
}

function bodyOf(form, submitter) {
  const body = new URLSearchParams(new FormData(form));
  if (submitter?.name) body.append(submitter.name, submitter.value);
  if (submitter?.dataset.intent) body.set("_intent", submitter.dataset.intent);
  // A menu may have changed, and this reply takes the place of that drawing.
  if (submitter?.name === "_add" && form.querySelector("[data-redraw]")) body.set("_redraw", "1");
  return body;
}

// Resolves to whether the browser is leaving the page.
async function post(form, submitter, afterwards) {
  const sent = new Sent(form);
  if (form.closest("main") && !(await confirmSession())) return false;
  const action = form.getAttribute("action") ?? location.href;
  const request = () => fetchPage(action, { method: "POST", body: bodyOf(form, submitter) });
  const { response, page } = await sent.ask(request, submitter?.name === "_add");
  const hasSessionEnded = form.closest("main") && new URL(response.url).searchParams.has("ended");
  if (hasSessionEnded) {
    await confirmSession();
  } else if (response.redirected) {
    markEdited(false);
    if (!afterwards) location.assign(response.url);
    afterwards?.(page, sent);
    return !afterwards;
  } else if (page.querySelector("[data-refusal]") || !page.querySelector("main#main, .gate")) {
    showRefusal(page);
  } else if (sent.fitsIn(page) || page.querySelector("main :is(.secret, form[action] [data-dismiss])")) {
    showReply(page, sent);
  } else {
    const problem = page.querySelector("main .banner.problem");
    showProblem((problem?.querySelector("p") ?? problem)?.textContent ?? document.getElementById("trouble").dataset.outdated);
  }
  return false;
}

// A form that is taken leads to another page. With `afterwards`, that is given the page instead.
export async function send(form, submitter, afterwards) {
  if (form.ariaBusy || (form.dataset.confirm && !confirm(form.dataset.confirm))) return;
  form.ariaBusy = "true";
  clearProblem();
  const isLeaving = await post(form, submitter, afterwards).catch(() => showProblem());
  if (!isLeaving) form.ariaBusy = null;
}

on("submit", "form[method=post]", (form, event) => {
  event.preventDefault();
  send(form, event.submitter);
});

// Enter clicks this button. In a field that is only for another one, such as a preview, it means that one.
on("click", "[data-enter]", ({ form }, event) => {
  const name = document.activeElement.name ?? "";
  const own = [...form.querySelectorAll("[data-fields]")].find((each) => name.startsWith(each.dataset.fields));
  if (!own) return;
  event.preventDefault();
  own.click();
});

on("click", "[data-remove-row]", (button) => {
  const rows = button.closest(".rows");
  button.closest(".row").remove();
  rows.querySelector(":scope > [name=_add], :scope > .line > [name=_add]").focus();
  rows.dispatchEvent(new Event("input", { bubbles: true }));
});

on("click", "[data-dismiss]", (button) => {
  if (behindCaution) document.querySelector("main").replaceWith(behindCaution);
  else button.closest(".banner").remove();
  behindCaution = null;
});

// For a control on whose value the server's drawing of the others depends.
on("change", "[data-redraw]", async (control) => {
  markEdited();
  await redraw(control.form).catch(() => showProblem());
  if (document.activeElement === document.body) document.getElementsByName(control.name)[0]?.focus();
});

// An estimate, say, is of the form as it was sent.
on("input", "form", () => document.querySelector(".result[data-of-the-form]")?.remove());
on("change", "form", applyConditions);
on("change", "form[data-filter] select", (select) => select.form.requestSubmit());
// After Back, a browser puts the choice that led away into the menus, above the earlier rows.
window.addEventListener("pageshow", ({ persisted }) => {
  if (!persisted && performance.getEntriesByType("navigation")[0]?.type !== "back_forward") return;
  document.querySelectorAll("form[data-filter]").forEach((form) => form.reset());
});
document.addEventListener("invalid", (event) => reveal(event.target), true);
