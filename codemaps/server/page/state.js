// Everything that makes up a search lives in the address, so links, reloads and the back button restore it.

import { rememberToken } from "./api.js";

export const NO_THRESHOLD = -1e9;
const BLANK = { photo: null, mark: null, sweep: null, where: "", threshold: NO_THRESHOLD, accepted: [], rejected: [] };

export const state = structuredClone(BLANK);

export function readAddress() {
  const fields = new URLSearchParams(location.hash.slice(1));
  Object.assign(state, structuredClone(BLANK));
  for (const key of Object.keys(BLANK).filter((name) => fields.has(name))) {
    try {
      const value = JSON.parse(fields.get(key));
      if (typeof value === typeof BLANK[key] && Array.isArray(value) === Array.isArray(BLANK[key])) state[key] = value;
    } catch {
      // A link that was cut short still restores its other parts.
    }
  }
  if (fields.has("token")) {
    rememberToken(fields.get("token"));
    writeAddress();
  }
}

export function writeAddress({ push = false } = {}) {
  const pairs = Object.entries(state).map(([key, value]) => [key, JSON.stringify(value)]);
  const fields = new URLSearchParams(pairs.filter(([key, text]) => text !== JSON.stringify(BLANK[key])));
  history[push ? "pushState" : "replaceState"](null, "", `#${fields}`);
}

export function verdictOf(id) {
  return ["accepted", "rejected"].find((verdict) => state[verdict].some((example) => example.id === id));
}

/** Give a hit a verdict, or take it back if the hit has it already. */
export function toggleVerdict({ id, score, mask }, verdict) {
  const before = verdictOf(id);
  if (before) state[before] = state[before].filter((example) => example.id !== id);
  if (before !== verdict) state[verdict].push({ id, score, mask });
  writeAddress();
}
