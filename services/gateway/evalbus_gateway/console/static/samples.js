// A table of samples. A row opens beside it, the address names that row, and the keys move it.

import { fetchPage, on } from "./page.js";

const ONLY_THE_OPEN_ROW = { "X-Open-Row": "1" };
const FIRST_ROW = "#first";
const LAST_ROW = "#last";
const STEPS = { ArrowDown: 1, ArrowUp: -1, j: 1, k: -1 };
const coversTheTable = matchMedia("(max-width: 1000px)");

const panel = () => document.getElementById("open-row");
const rows = () => [...document.querySelectorAll("[data-row]")];
const currentRow = () => document.querySelector("[data-row][aria-current]");
let loading = null;

function addressWith(changes, address = location.href) {
  const url = new URL(address);
  url.hash = "";
  for (const [name, value] of Object.entries(changes)) {
    if (value) url.searchParams.set(name, value);
    else url.searchParams.delete(name);
  }
  return url;
}

function markCurrent(row) {
  currentRow()?.removeAttribute("aria-current");
  row?.setAttribute("aria-current", "true");
}

// Resolves to whether the panel now shows it. Whatever goes wrong, the whole page will say.
async function show(url) {
  loading?.abort();
  const { signal } = (loading = new AbortController());
  panel().ariaBusy = "true";
  const fetched = await fetchPage(url, { headers: ONLY_THE_OPEN_ROW, signal }).catch(() => null);
  if (signal.aborted) return false;
  const shown = fetched?.response.ok && fetched.page.getElementById("open-row");
  if (!shown) return location.assign(url);
  panel().replaceWith(shown);
  history.replaceState(null, "", url);
  document.dispatchEvent(new Event("swapped"));
  return true;
}

async function open(row) {
  markCurrent(row);
  if (!coversTheTable.matches) row.querySelector("a").focus();
  const isShown = await show(addressWith({ open: row.dataset.row }));
  if (isShown && coversTheTable.matches) panel().focus();
}

function close() {
  const row = currentRow();
  loading?.abort();
  panel().hidden = true;
  panel().replaceChildren();
  markCurrent(null);
  history.replaceState(null, "", addressWith({ open: null }));
  row?.querySelector("a").focus();
}

function move(step) {
  const all = rows();
  const from = currentRow() ?? document.activeElement.closest("[data-row]");
  const row = from ? all[all.indexOf(from) + step] : all[0];
  const beyond = document.querySelector(step > 0 ? "a[rel=next]" : "a[rel=prev]");
  if (row && panel().hidden && !currentRow()) row.querySelector("a").focus();
  else if (row) open(row);
  else if (beyond && !panel().hidden) location.assign(beyond.href + (step > 0 ? FIRST_ROW : LAST_ROW));
}

const isPlainClick = (event) => !(event.ctrlKey || event.metaKey || event.shiftKey || event.altKey);

on("click", "[data-row]", (row, event) => {
  const isSelecting = event.detail > 0 && !getSelection().isCollapsed && row.contains(getSelection().anchorNode);
  if (!isPlainClick(event) || isSelecting) return;
  event.preventDefault();
  open(row);
});

on("click", "[data-close-row]", (_, event) => {
  event.preventDefault();
  close();
});

on("click", "[data-step]", (button) => move(Number(button.dataset.step)));

// The view outlasts the row: the page's links and forms take it along.
on("click", "[data-view]", async ({ dataset: { view } }, event) => {
  if (!isPlainClick(event)) return;
  event.preventDefault();
  if (!(await show(addressWith({ view })))) return;
  panel().querySelector(`[data-view=${view}]`).focus();
  for (const link of document.querySelectorAll(".sample-table a, .table-foot a")) {
    link.href = addressWith({ view }, link.href);
  }
});

on("click", "[data-unfold]", (button) => {
  const isOpen = button.ariaPressed !== "true";
  button.ariaPressed = String(isOpen);
  panel().querySelectorAll(".dialogue details").forEach((box) => (box.open = isOpen));
});

// The address holds only what was chosen. The usual columns follow the filter until some are.
const neededColumn = () => document.querySelector("[data-needed]")?.value ?? "";
let hasChosenColumns = new URL(location.href).searchParams.has("column");
on("change", "[name=column]", () => (hasChosenColumns = true));
on("formdata", "form[data-filter]", (form, { formData }) => {
  formData.set("view", new URL(location.href).searchParams.get("view") ?? "");
  if (!hasChosenColumns) formData.delete("column");
  else if (form.id && !formData.has("column")) formData.set("column", neededColumn());
  for (const [name, value] of [...formData]) if (value === "") formData.delete(name);
});

document.addEventListener("keydown", (event) => {
  if (event.target.matches("input, select, textarea") || event.ctrlKey || event.metaKey || event.altKey) return;
  // Elsewhere the arrows scroll what has the focus.
  const isAtTheRows = event.target.matches("body, [data-row] a, [data-step], [data-view], [data-unfold]");
  const search = document.querySelector("[name=search]");
  if (event.key === "Escape" && !panel().hidden) close();
  else if (event.key === "/" && search) search.select();
  else if (event.key in STEPS && (isAtTheRows || !event.key.startsWith("Arrow"))) move(STEPS[event.key]);
  else return;
  event.preventDefault();
});

if (location.hash === FIRST_ROW && rows().length) open(rows()[0]);
if (location.hash === LAST_ROW && rows().length) open(rows().at(-1));
document.querySelector("[data-wanted]")?.scrollIntoView();
currentRow()?.scrollIntoView({ block: "nearest" });

// Its heads can stay in sight only while the table need not scroll sideways.
for (const table of document.querySelectorAll(".sample-table table")) {
  const box = table.parentElement;
  const observer = new ResizeObserver(() => box.classList.toggle("fits", table.offsetWidth <= box.clientWidth));
  [table, box].forEach((each) => observer.observe(each));
}
