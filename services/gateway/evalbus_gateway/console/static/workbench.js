// The page on which one case is scored, in the first review and in the second.

import { Draft } from "./draft.js";
import { clearProblem, on, showProblem } from "./page.js";
import { paint, quote, selectedPassage } from "./passages.js";

const bench = document.getElementById("bench");
const all = (selector, within = bench) => [...within.querySelectorAll(selector)];
const answers = all("[data-label]");
const texts = new Map(answers.map((answer) => [answer, answer.querySelector(".text").textContent]));
const { url, owner, marks } = bench.dataset;
const status = document.getElementById("saving");
const draft = new Draft(url, owner, JSON.parse(marks), showState);

const answerOf = (element) => element.closest("[data-label]");
const ratingOf = (element) => draft.rating(answerOf(element).dataset.label);

function showState(state, reply) {
  status.dataset.state = state;
  status.textContent = status.dataset[state];
  // Signing in leads back to this case, and the browser still has the draft.
  if (state === "refused" && reply.status === 401) location.reload();
  else if (state === "refused") showProblem(reply.detail);
  if (state === "saved") clearProblem();
}

function showScore(group) {
  const score = ratingOf(group).scores[group.dataset.criterion];
  for (const input of all("input", group)) {
    if (input.type === "radio") input.checked = Number(input.value) === score;
    else input.value = score ?? "";
  }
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

function focusGroup(group) {
  (group.querySelector(":checked") ?? group.querySelector("input")).focus();
}

const firstUnscored = () =>
  all("[data-criterion]").find((group) => !(group.dataset.criterion in ratingOf(group).scores));

// A digit scores the criterion that has the focus, or else the first without a score, and moves on.
function scoreByKey({ key }) {
  const groups = all("[data-criterion]");
  const group = document.activeElement.closest("[data-criterion]") ?? firstUnscored();
  const box = group?.querySelector("[type=number]");
  if (box) return box.focus(); // The digit then lands in it.
  const choice = group?.querySelector(`[type=radio][value="${key}"]`);
  if (!choice) return;
  choice.click();
  const following = groups[groups.indexOf(group) + 1];
  if (following) focusGroup(following);
  else document.getElementById("onward").focus();
}

const currentAnswer = () => answerOf(document.activeElement) ?? answers[0];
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
  const isTyping = event.target.matches("textarea, [type=text], [type=number]");
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) return SHORTCUTS.j();
  if (event.key === "Escape" && isTyping) return answerOf(event.target).focus();
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  if (/^\d$/.test(event.key)) return scoreByKey(event);
  if (!(event.key in SHORTCUTS)) return;
  event.preventDefault();
  SHORTCUTS[event.key]();
});

on("input", "[data-criterion] input", (input) => {
  const { scores } = ratingOf(input);
  const { criterion } = input.closest("[data-criterion]").dataset;
  if (input.value === "" || !input.validity.valid) delete scores[criterion];
  else scores[criterion] = Number(input.value);
});
on("input", "[data-label] textarea", (note) => (ratingOf(note).note = note.value));
on("input", "[data-flag]", (box) => (draft.marks[box.dataset.flag] = box.checked));
on("input", "[data-passage] input", (input) => {
  ratingOf(input).highlights[input.closest("[data-passage]").dataset.passage].comment = input.value;
});
on("input", "#bench :is(input, textarea)", () => draft.changed());

on("click", "[data-passage] button", (button) => {
  const answer = answerOf(button);
  ratingOf(answer).highlights.splice(button.closest("[data-passage]").dataset.passage, 1);
  showPassages(answer);
  answer.focus();
  draft.changed();
});
on("click", "[data-clear]", (button) => {
  ratingOf(button).scores = {};
  all("[data-criterion]", answerOf(button)).forEach(showScore);
  draft.changed();
});
on("click", "[data-highlight]", highlightSelection);
on("mousedown", "[data-highlight]", (_, event) => event.preventDefault()); // Keeps the selection.

// An answer is editable only so that it has a caret, with which the keyboard selects a passage.
on("beforeinput", ".text[contenteditable]", (_, event) => event.preventDefault());
on("compositionend", ".text[contenteditable]", (text) => showPassages(answerOf(text)));

// Leaving waits for the save. A refusal holds the reader back once, so that they see it.
on("click", "main a[href]", async (link, event) => {
  event.preventDefault();
  const hasSeenRefusal = status.dataset.state === "refused";
  if ((await draft.flush()) || hasSeenRefusal) location.assign(link.href);
});

answers.forEach(showPassages);
all("[data-criterion]").forEach(showScore);
all("[data-label] textarea").forEach((note) => (note.value = ratingOf(note).note));
all("[data-flag]").forEach((box) => (box.checked = draft.marks[box.dataset.flag] ?? box.checked));
