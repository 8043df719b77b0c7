// A reviewer's marks on the case that is open. Each change goes to the browser's storage at once
// and to the server soon after, so neither a reload nor a server that is away loses anything.

import { applyChanges, marksOf, same } from "./marks.js";
import { Unsent } from "./unsent.js";

const PAUSE_MILLISECONDS = 400;
const RETRY_MILLISECONDS = 2000;

export class Draft {
  #timer;
  #isPausing = false;
  #sending = Promise.resolve();
  #unsent;
  #view;

  // `saved` is the case as the server last gave it. The `view` is told to `showMarks()` when they
  // are replaced, and to `showState(outcome)` while saving and after each `Unsent.send`.
  constructor(url, owner, saved, view) {
    this.#unsent = new Unsent(owner, url);
    this.#view = view;
    this.saved = saved;
    this.marks = (!saved.locked && this.#unsent.read()?.marks) || structuredClone(marksOf(saved));
    addEventListener("storage", ({ key }) => key === this.#unsent.key && this.#followOtherWindow());
    document.addEventListener("visibilitychange", () => this.#isPausing && this.flush());
  }

  get isPending() {
    return this.#unsent.read() !== null;
  }

  changed() {
    const entry = this.#unsent.read() ?? { revision: this.saved.revision, base: marksOf(this.saved) };
    this.#unsent.write({ ...entry, marks: this.marks });
    this.#view.showState({ state: "saving" });
    this.#flushIn(PAUSE_MILLISECONDS);
    this.#isPausing = true;
  }

  // Saves go one by one, so none overtakes another.
  flush() {
    clearTimeout(this.#timer);
    this.#isPausing = false;
    this.#sending = this.#sending.then(() => this.#send());
    return this.#sending;
  }

  // Ends a clash with newer marks, by making these changes to them.
  settle(changes) {
    this.#unsent.drop();
    const marks = structuredClone(marksOf(this.saved));
    applyChanges(marks, changes);
    this.#replaceMarks(marks);
    if (changes.length) this.changed();
    else this.#view.showState({ state: "saved" });
  }

  #flushIn(milliseconds) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.flush(), milliseconds);
  }

  async #send() {
    if (!this.isPending) return;
    const outcome = await this.#unsent.send((shown, { replacesMarks } = {}) => {
      this.saved = shown;
      if (replacesMarks) this.#replaceMarks(structuredClone(marksOf(shown)));
    });
    if (outcome.state === "waiting") this.#flushIn(RETRY_MILLISECONDS);
    this.#view.showState(outcome);
  }

  #replaceMarks(marks) {
    if (same(marks, this.marks)) return;
    this.marks = marks;
    this.#view.showMarks();
  }

  async #followOtherWindow() {
    if (this.isPending) return this.saved.locked || this.#replaceMarks(this.#unsent.read().marks);
    const before = this.saved;
    const latest = await this.#unsent.fetchCase();
    if (!latest || this.isPending || this.saved !== before) return;
    this.saved = latest;
    this.#replaceMarks(structuredClone(marksOf(latest)));
    this.#view.showState({ state: "saved" });
  }
}
