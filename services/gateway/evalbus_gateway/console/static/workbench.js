// The page on which one case is scored, in the first review and in the second.

import { Draft } from "./draft.js";
import { ratingIn } from "./marks.js";
import { clearProblem, on, showProblem } from "./page.js";
import { paint, quote, selectedPassage } from "./passages.js";
import { Scores } from "./scores.js";

const bench = document.getElementById("bench");
const status = document.getElementById("saving");
const clash = document.getElementById("clash");
const all = (selector, within = bench) => [...within.querySelectorAll(selector)];
const answers = all("[data-label]");
const texts = new Map(answers.map((answer) => [answer, answer.querySelector(".text").textContent]));

const answerOf = (element) => element.closest("[data-label]");
const ratingOf = (element) => ratingIn(draft.marks, answerOf(element).dataset.label);

const { url, owner, saved } = bench.dataset;
const draft = new Draft(url, owner, JSON.parse(saved), { showMarks, showState });
const scores = new Scores((group) => ratingOf(group).scores, () => draft.changed());

let unsavedChanges = [];
let isHeldBack = false;

function showState({ state, problem, changes = [] }) {
  const isRefused = state === "changed" || (state === "saved" && scores.hasMistake);
  status.dataset.state = isRefused ? "refused" : state;
  status.textContent = status.dataset[status.dataset.state];
  if (state === "saving") isHeldBack = false;
  showClash(changes);
  // Signing in leads back to this case, and the browser still has the draft.
  if (problem?.status === 401) location.reload();
  else if (problem) showProblem(problem.message ?? problem.detail);
  if (state === "saved") clearProblem();
}

function showClash(changes) {
  const isNew = changes.length > 0 && clash.hidden;
  const isLocked = Boolean(draft.saved.locked);
  unsavedChanges = changes;
  clash.hidden = !changes.length;
  bench.disabled = isLocked || !clash.hidden;
  all("[data-locked]", clash).forEach((part) => (part.hidden = part.dataset.locked !== String(isLocked)));
  clash.querySelector("ul").replaceChildren(...changes.map(describe));
  if (isNew) clash.focus();
}

function describe({ label, criterion, field, value }) {
  const words = JSON.parse(clash.dataset.words);
  const place = [label, criterion ?? words[field]].filter(Boolean).join(" · ");
  const text = texts.get(answers.find((answer) => answer.dataset.label === label));
  let given = typeof value === "boolean" ? words[value] : (value ?? words.removed);
  if (Array.isArray(value)) given = value.map((each) => `“${quote(text, each)}” ${each.comment}`).join(" ");
  return Object.assign(document.createElement("li"), { textContent: `${place}: ${given}` });
}

function showMarks() {
  answers.forEach(showPassages);
  scores.show();
  all("[data-label] textarea").forEach((note) => (note.value = ratingOf(note).note));
  all("[data-flag]").forEach((box) => (box.checked = draft.marks[box.dataset.flag] ?? box.defaultChecked));
  all("[data-text]").forEach((area) => (area.value = draft.marks[area.dataset.text] ?? ""));
}

function showPassages(answer) {
  const { highlights } = ratingOf(answer);
  paint(answer.querySelector(".text"), texts.get(answer), highlights);
  const items = highlights.map((passage, index) => {
    const item = document.getElementById("passage").content.firstElementChild.cloneNode(true);
    item.dataset.passage = index;
    item.querySelector("q").textContent = quote(texts.get(answer), passage);
    item.querySelector("input").value = passage.comment;
    return item;
  });
  answer.querySelector(".passages").replaceChildren(...items);
}

function highlightSelection() {
  if (bench.disabled) return;
  for (const answer of answers) {
    const passage = selectedPassage(answer.querySelector(".text"));
    if (!passage) continue;
    ratingOf(answer).highlights.push(passage);
    showPassages(answer);
    answer.querySelector(".passages > :last-child input").focus();
    return draft.changed();
  }
}

// A score moves the focus on, maybe to the next answer, while the reader is still at this one.
const currentAnswer = () => answerOf(scores.justScored ?? document.activeElement) ?? answers[0];
const press = (selector) => () => document.querySelector(selector)?.click();
const SHORTCUTS = {
  j: press("#onward"),
  k: press("#back"),
  d: press("[data-flag=doubtful]"),
  v: press("[data-flag=void]"),
  h: highlightSelection,
  n: () => currentAnswer().querySelector("textarea").focus(),
  t: () => currentAnswer().querySelector(".text").focus(),
};

document.addEventListener("keydown", (event) => {
  const isTyping = event.target.matches("textarea, [type=text]:not([data-number])");
  const isInNumber = event.target.matches("[data-number]");
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) return SHORTCUTS.j();
  if (event.key === "Escape" && (isTyping || isInNumber)) return currentAnswer().focus();
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  if (/^[\d-]$/.test(event.key)) return isInNumber || bench.disabled || scores.press(event);
  if (!(event.key in SHORTCUTS)) return;
  event.preventDefault();
  SHORTCUTS[event.key]();
});

on("input", "[data-label] textarea", (note) => (ratingOf(note).note = note.value));
on("input", "[data-flag]", (box) => (draft.marks[box.dataset.flag] = box.checked));
on("input", "[data-text]", (area) => (draft.marks[area.dataset.text] = area.value));
on("input", "[data-passage] input", (input) => {
  ratingOf(input).highlights[input.closest("[data-passage]").dataset.passage].comment = input.value;
});
on("input", "#bench :is(textarea, [data-flag], [data-passage] input)", () => draft.changed());

on("click", "[data-passage] button", (button) => {
  const answer = answerOf(button);
  ratingOf(answer).highlights.splice(button.closest("[data-passage]").dataset.passage, 1);
  showPassages(answer);
  answer.focus();
  draft.changed();
});
on("click", "[data-clear]", (button) => {
  ratingOf(button).scores = {};
  scores.show(answerOf(button));
  draft.changed();
});
on("click", "[data-settle]", (button) => draft.settle(button.dataset.settle === "apply" ? unsavedChanges : []));
on("click", "[data-highlight]", highlightSelection);
on("mousedown", "[data-highlight]", (_, event) => event.preventDefault()); // Keeps the selection.

// An answer is editable only so that it has a caret, with which the keyboard selects a passage.
on("beforeinput", ".text[contenteditable]", (_, event) => event.preventDefault());
on("compositionend", ".text[contenteditable]", (text) => showPassages(answerOf(text)));

// Leaving waits for the save. What was not saved holds the reader back once, so that they see it.
on("click", "a[href]:not([target], [href^='#'])", async (link, event) => {
  if (event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  // Going on from a case that was sent back says that its marks stand.
  const awaitsSave = draft.saved.sent_back && draft.saved.done === false && !draft.isPending;
  if (link.id === "onward" && awaitsSave && !bench.disabled && !isHeldBack) draft.changed();
  await draft.flush();
  if (isHeldBack || !(draft.isPending || scores.hasMistake)) return location.assign(link.href);
  isHeldBack = true;
  (bench.querySelector("[aria-invalid]") ?? status).scrollIntoView({ block: "nearest" });
});

showMarks();
draft.flush();
