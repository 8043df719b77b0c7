// The controls with which a criterion is scored: a button for each score, or a box for a number.

import { numberIn } from "./numbers.js";
import { on } from "./page.js";

const groups = () => [...document.querySelectorAll("[data-criterion]")];
const groupOf = (element) => element.closest("[data-criterion]");
const choices = (group) => [...group.querySelectorAll("[type=radio]")];
const isOnTheScale = (box) => numberIn(box) >= box.dataset.low && numberIn(box) <= box.dataset.high;

export class Scores {
  #scoresOf;
  #changed;
  // The digits so far of a score that could go on, as 1 does where there is a 10.
  #begun = null;
  // Of the box in focus: its text, and its score from before that text was typed.
  #typed = {};
  // The criterion that a key has just scored, until the reader moves the focus or scores again.
  justScored = null;

  // `scoresOf(element)` gives the scores of the answer that holds the element, by criterion.
  constructor(scoresOf, changed) {
    this.#scoresOf = scoresOf;
    this.#changed = changed;
    on("input", "[data-criterion] [type=radio]", (choice) => this.#set(groupOf(choice), Number(choice.value)));
    on("focusin", "[data-criterion] [data-number]", (box) => this.#startTyping(box));
    on("input", "[data-criterion] [data-number]", (box, event) => this.#takeNumber(box, event));
    on("compositionend", "[data-criterion] [data-number]", (box) => this.#takeNumber(box, {}));
    on("keydown", "[data-criterion] [data-number]", (box, event) => this.#leaveBox(box, event));
    on("focusin", "*", () => (this.justScored = null));
    on("focusout", "[data-criterion]", (group, { relatedTarget }) => {
      if (!group.contains(relatedTarget)) this.#begun = null;
    });
  }

  get hasMistake() {
    return document.querySelector("[data-criterion] [aria-invalid]") !== null;
  }

  show(within = document) {
    for (const group of within.querySelectorAll("[data-criterion]")) {
      const score = this.#get(group);
      choices(group).forEach((choice) => (choice.checked = Number(choice.value) === score));
      group.querySelectorAll("[data-number]").forEach((box) => (box.value = score ?? ""));
      this.#showMistake(group, false);
    }
  }

  // A key scores the criterion that has the focus, or else the first without a score, and moves on.
  press(event) {
    const { key } = event;
    const group = groupOf(document.activeElement) ?? groups().find((each) => this.#get(each) === undefined);
    const box = group?.querySelector("[data-number]");
    if (box || !group) return box?.focus(); // The digit then lands in it.

    const begun = this.#begun ?? "";
    const fitting = choices(group).filter(({ value }) => value.startsWith(begun + key));
    const choice = fitting.find(({ value }) => value === begun + key);
    this.#begun = this.justScored = null;
    if (!fitting.length && choices(group).some(({ value }) => value === begun)) {
      return this.#moveOn(group) && this.press(event); // It is the next criterion's.
    }
    event.preventDefault(); // Or it would also land in a box that gets the focus.
    this.#showMistake(group, !fitting.length);
    choice?.click();
    if (choice && fitting.length === 1) return this.#moveOn(group);
    (choice ?? fitting[0])?.focus();
    if (fitting.length) this.#begun = begun + key;
  }

  // Gives whether another criterion followed.
  #moveOn(group) {
    const following = groups()[groups().indexOf(group) + 1];
    const control = following?.querySelector(":checked") ?? following?.querySelector("input");
    (control ?? document.getElementById("onward")).focus();
    this.justScored = group;
    return Boolean(following);
  }

  // No digit tells that a number is whole, so Tab or Enter moves on to the next score.
  #leaveBox(box, event) {
    const isPlain = !(event.shiftKey || event.ctrlKey || event.metaKey || event.altKey || event.isComposing);
    if (!isPlain || !["Tab", "Enter"].includes(event.key) || !isOnTheScale(box)) return;
    event.preventDefault();
    this.#moveOn(groupOf(box));
  }

  #startTyping(box) {
    this.#typed = { text: box.value, before: this.#get(groupOf(box)) };
  }

  // On the way to 850, both 8 and 85 were taken. So a mistake goes back to the score before them.
  #takeNumber(box, { inputType, isComposing }) {
    if (isComposing) return;
    const group = groupOf(box);
    const isBegunAgain = inputType?.startsWith("insert") && !box.value.startsWith(this.#typed.text);
    if (isBegunAgain) this.#startTyping(box);
    this.#typed.text = box.value;
    if (box.value === "") this.#set(group, undefined);
    else if (isOnTheScale(box)) this.#set(group, numberIn(box));
    else this.#set(group, this.#typed.before, true);
  }

  #get(group) {
    const scores = this.#scoresOf(group);
    return Object.hasOwn(scores, group.dataset.criterion) ? scores[group.dataset.criterion] : undefined;
  }

  #set(group, score, isMistake = false) {
    this.justScored = null;
    if (score === undefined) delete this.#scoresOf(group)[group.dataset.criterion];
    else this.#scoresOf(group)[group.dataset.criterion] = score;
    this.#showMistake(group, isMistake);
    this.#changed();
  }

  #showMistake(group, isMistake) {
    const problem = group.querySelector(".problem");
    const score = this.#get(group);
    const kept = score === undefined ? "" : problem.dataset.kept.replace("#", score);
    problem.textContent = isMistake ? `${problem.dataset.range} ${kept}` : "";
    group.querySelectorAll("[data-number]").forEach((box) => (box.ariaInvalid = isMistake ? "true" : null));
  }
}
