// Forms are posted without leaving the page, so a refusal loses neither the place nor a password.

import { clearProblem, confirmSession, fetchPage, on, showProblem } from "./page.js";

// `data-when="protocol=openai|tgi"` shows a fieldset, and posts it, only for those values.
export function applyConditions() {
  for (const fieldset of document.querySelectorAll("fieldset[data-when]")) {
    const [name, values] = fieldset.dataset.when.split("=");
    const control = fieldset.form.elements.namedItem(name);
    const value = control.type === "checkbox" ? String(control.checked) : control.value;
    fieldset.disabled = fieldset.hidden = !values.split("|").includes(value);
  }
}

function reveal(element) {
  for (let box = element.closest("details"); box; box = box.parentElement.closest("details")) {
    box.open = true;
  }
}

// The server never sends a secret back, so each is carried over from the form that was posted.
function swapIn(page) {
  const secrets = () => [...document.querySelectorAll("main input[type=password]")];
  const boxes = () => [...document.querySelectorAll("main details[id]")];
  const typed = secrets().map((input) => input.value);
  const open = new Set(boxes().filter((box) => box.open).map((box) => box.id));
  document.querySelector("main").replaceWith(page.querySelector("main"));
  secrets().forEach((input, index) => (input.value = typed[index] ?? ""));
  boxes().forEach((box) => (box.open ||= open.has(box.id)));
  document.dispatchEvent(new Event("swapped"));

  const wanted = ["[aria-invalid]:enabled", ".problem[tabindex]", ".added :is(input, select)", ".result"];
  const target = wanted.map((selector) => document.querySelector(selector)).find(Boolean);
  if (target) reveal(target);
  target?.focus();
}

async function post(form, submitter) {
  if (form.closest("main") && !(await confirmSession())) return false;
  const body = new URLSearchParams(new FormData(form, submitter));
  const action = form.getAttribute("action") ?? location.href;
  const { response, page } = await fetchPage(action, { method: "POST", body });
  const refusal = page.querySelector("[data-refusal]");
  if (response.redirected) location.assign(response.url);
  else if (refusal) showProblem(refusal.textContent);
  else swapIn(page);
  return response.redirected;
}

on("submit", "form[method=post]", async (form, event) => {
  event.preventDefault();
  if (form.ariaBusy || (form.dataset.confirm && !confirm(form.dataset.confirm))) return;
  form.ariaBusy = "true";
  clearProblem();
  const isLeaving = await post(form, event.submitter).catch(() => showProblem());
  if (!isLeaving) form.ariaBusy = null;
});

on("click", "[data-remove-row]", (button) => {
  const rows = button.closest(".rows");
  button.closest(".row").remove();
  rows.querySelector(":scope > [name=_add]").focus();
});

on("change", "form", applyConditions);
on("change", "form[data-filter] select", (select) => select.form.requestSubmit());
document.addEventListener("invalid", (event) => reveal(event.target), true);
