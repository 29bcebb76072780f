// Work that the workspace does not have yet. The browser stores it too, where it can, each entry
// under its own key so that tabs never overwrite one another's.
import { announce } from "dom";
import { state } from "server";

export class Outbox {
  entries = new Map();
  #unstored = new Set();
  #prefix;

  constructor(kind) {
    this.#prefix = `pseudosal ${state.workspace} ${kind} `;
    attempt(() => Object.entries(localStorage).forEach(([key, text]) => this.#adopt(key, text)));
  }

  // Whether closing the page would lose something.
  get fragile() {
    return this.#unstored.size > 0;
  }

  set(name, entry) {
    this.entries.set(name, entry);
    const stored = attempt(() => localStorage.setItem(this.#prefix + name, JSON.stringify(entry)));
    this.#unstored[stored ? "delete" : "add"](name);
  }

  delete(name) {
    this.entries.delete(name);
    this.#unstored.delete(name);
    attempt(() => localStorage.removeItem(this.#prefix + name));
  }

  followOtherTabs() {
    let timer;
    addEventListener("storage", ({ key, newValue }) => {
      // An entry that another tab has delivered stays here until the workspace is seen to have it.
      if (newValue) this.#adopt(key, newValue);
      clearTimeout(timer);
      timer = setTimeout(announce, 20, "change");
    });
  }

  #adopt(key, text) {
    if (key.startsWith(this.#prefix)) this.entries.set(key.slice(this.#prefix.length), JSON.parse(text));
  }
}

// Storage may be blocked or full.
function attempt(action) {
  try {
    action();
    return true;
  } catch {
    return false;
  }
}

export const uniqueId = () => crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);
