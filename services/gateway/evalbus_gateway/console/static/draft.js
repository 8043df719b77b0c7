// A reviewer's marks on one case. Each change goes to the browser's storage at once and to the
// server soon after, so neither a reload nor a server that is away loses anything.

import { csrfHeader } from "./page.js";

const PAUSE_MILLISECONDS = 400;
const RETRY_MILLISECONDS = 2000;

export class Draft {
  #timer;
  #sending = Promise.resolve(true);

  // `report(state, reply)` hears "saving", "saved", "waiting" (for the server) or "refused".
  constructor(url, owner, saved, report) {
    this.url = url;
    this.key = `evalbus:${owner}:${url}`;
    this.report = report;
    this.marks = JSON.parse(localStorage.getItem(this.key)) ?? saved;
    this.flush();
  }

  rating(label) {
    if (!Object.hasOwn(this.marks.ratings, label)) {
      this.marks.ratings = { ...this.marks.ratings, [label]: { scores: {}, note: "", highlights: [] } };
    }
    return this.marks.ratings[label];
  }

  changed() {
    localStorage.setItem(this.key, JSON.stringify(this.marks));
    this.report("saving");
    this.#flushIn(PAUSE_MILLISECONDS);
  }

  // Resolves to whether the server has everything. Saves go one by one, so none overtakes another.
  flush() {
    clearTimeout(this.#timer);
    this.#sending = this.#sending.then(() => this.#send());
    return this.#sending;
  }

  #flushIn(milliseconds) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.flush(), milliseconds);
  }

  async #send() {
    const body = localStorage.getItem(this.key);
    if (body === null) return true;
    const headers = { "Content-Type": "application/json", ...csrfHeader() };
    const response = await fetch(this.url, { method: "PUT", headers, body }).catch(() => null);
    const reply = await response?.json().catch(() => null);
    if (!reply || response.status >= 500) {
      this.report("waiting");
      this.#flushIn(RETRY_MILLISECONDS);
    } else if (!response.ok) {
      this.report("refused", reply);
    } else if (localStorage.getItem(this.key) === body) {
      localStorage.removeItem(this.key);
      this.report("saved", reply);
    }
    return Boolean(reply && response.ok);
  }
}
