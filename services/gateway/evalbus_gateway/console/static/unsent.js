// Marks that the server does not have yet. They wait in the browser's storage, which all of its
// windows share, together with the `revision` and the marks (`base`) that they were made from.

import { changesLacking, marksOf, same } from "./marks.js";
import { csrfHeader } from "./page.js";

const MOST_KEPT_ALIVE = 16_000; // characters; a browser finishes only a small request after its page

const keyOf = (owner, url) => `evalbus:${owner}:${url}`;

async function request(url, options) {
  const response = await fetch(url, options).catch(() => null);
  const reply = await response?.json().catch(() => null);
  const isAway = !reply || response.status >= 500 || response.status === 429;
  return isAway ? null : { ok: response.ok, status: response.status, reply };
}

export class Unsent {
  constructor(owner, url) {
    this.url = url;
    this.key = keyOf(owner, url);
  }

  static under(owner, prefix) {
    const keys = Object.keys(localStorage).filter((key) => key.startsWith(keyOf(owner, prefix)));
    return keys.map((key) => new Unsent(owner, key.slice(keyOf(owner, "").length)));
  }

  read() {
    return JSON.parse(localStorage.getItem(this.key));
  }

  write(entry) {
    localStorage.setItem(this.key, JSON.stringify(entry));
  }

  drop() {
    localStorage.removeItem(this.key);
  }

  async fetchCase() {
    const result = await request(this.url);
    return result?.ok ? result.reply : null;
  }

  // Resolves to a `state`: "saved", "waiting" (for the server), "refused" with the `problem`, or
  // "changed" with the `changes` that were not saved. `heard` gets the case from each reply.
  async send(heard = () => {}) {
    for (let entry = this.read(); entry; entry = this.read()) {
      // A save whose reply was lost goes again first, since only its reply has the next revision.
      const marks = entry.unanswered ?? entry.marks;
      this.write({ ...entry, unanswered: marks });
      const result = await this.#put(marks, entry.revision);
      if (!result) return { state: "waiting" };
      const latest = this.read();
      if (latest?.revision !== entry.revision) continue; // Another window has dealt with it.
      const isWhole = same(latest.marks, marks);
      if (result.ok) {
        if (isWhole) this.drop();
        else this.write({ revision: result.reply.revision, base: marks, marks: latest.marks });
        heard(result.reply);
        continue;
      }
      this.write({ ...latest, unanswered: undefined });
      if ([409, 412].includes(result.status)) return this.#compare(result.reply, heard);
      if (isWhole) return { state: "refused", problem: result.reply };
    }
    return { state: "saved" };
  }

  #put(marks, revision) {
    const headers = { "Content-Type": "application/json", ...csrfHeader() };
    if (revision) headers["If-Match"] = `"${revision}"`;
    const body = JSON.stringify(marks);
    return request(this.url, { method: "PUT", headers, body, keepalive: body.length < MOST_KEPT_ALIVE });
  }

  async #compare(problem, heard) {
    const newer = await this.fetchCase();
    if (!newer) return { state: "refused", problem };
    const entry = this.read();
    const changes = entry ? changesLacking(marksOf(newer), entry.base, entry.marks) : [];
    if (!changes.length) this.drop();
    heard(newer, { replacesMarks: true });
    return changes.length ? { state: "changed", changes } : { state: "saved" };
  }
}
