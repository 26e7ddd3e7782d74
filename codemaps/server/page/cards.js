// The cards of the grid. Names reach the page only through textContent and attributes.

import { picture } from "./api.js";
import { drawOutlined } from "./masks.js";

const template = document.getElementById("card").content.firstElementChild;
const painters = new WeakMap();
const watcher = new IntersectionObserver(
  (entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      watcher.unobserve(target);
      painters.get(target)();
    }
  },
  { rootMargin: "400px" },
);

export const baseName = ({ path, page }) => path.split(/[/\\]/).pop() + (page ? ` (page ${page})` : "");

/** A card for a photo, or for a hit if `item` has a mask. Its picture loads when it comes into view. */
export function makeCard(item, { action, onOpen, onVerdict }) {
  const card = template.cloneNode(true), part = (selector) => card.querySelector(selector);
  const name = item.path ? baseName(item) : "example";
  const details = Object.entries(item.metadata ?? {}).map(([key, value]) => `${key}: ${value}`);
  card.dataset.id = item.id;
  part(".name").textContent = name;
  part(".name").title = [item.path, ...details].join("\n");
  part(".score").textContent = item.score?.toFixed(2) ?? "";
  Object.assign(part(".open"), { title: action, ariaLabel: `${action}: ${name}`, onclick: onOpen });
  for (const [selector, verdict] of [[".accept", "accepted"], [".reject", "rejected"]]) {
    Object.assign(part(selector), { hidden: !onVerdict, onclick: () => onVerdict(verdict) });
  }
  painters.set(card, async () => {
    try {
      const photo = await picture(item, "small");
      drawOutlined(Object.assign(part("canvas"), { width: photo.width, height: photo.height }), photo, item.mask);
      photo.close();
    } catch (error) {
      Object.assign(part(".missing"), { hidden: false, textContent: "This photo cannot be shown", title: error.message });
    }
    card.classList.add("drawn");
  });
  watcher.observe(card);
  return card;
}

export function showVerdict(card, verdict) {
  for (const [selector, name] of [[".accept", "accepted"], [".reject", "rejected"]]) {
    card.classList.toggle(name, verdict === name);
    card.querySelector(selector).ariaPressed = verdict === name;
  }
}

export function clearCards(container) {
  for (const card of container.children) watcher.unobserve(card);
  container.replaceChildren();
}

/** Move the focus through the grid by an arrow key. */
export function moveFocus(grid, key) {
  const cards = [...grid.children].filter((card) => !card.hidden);
  const columns = getComputedStyle(grid).gridTemplateColumns.split(" ").length;
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[key];
  const at = cards.indexOf(document.activeElement.closest(".card"));
  cards[at < 0 ? 0 : at + step]?.querySelector(".open").focus();
}
