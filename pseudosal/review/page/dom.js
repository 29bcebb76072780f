// Small helpers. Text only ever enters the page as text nodes, never as markup.

export const $ = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const number = (value) => value.toLocaleString("en");
export const percent = (share) => `${Math.floor(100 * share + 1e-6)}%`;
export const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const clamp = (value, least, most) => Math.max(least, Math.min(value, most));

// The events: "place" when the address changes, "edit" when the user marks or draws, "change" when
// anything shown may be out of date, "synchronised" after each exchange with the server, and "notice".
export const on = (name, listener) => addEventListener(`review:${name}`, ({ detail }) => listener(detail));
export const announce = (name, detail) => dispatchEvent(new CustomEvent(`review:${name}`, { detail }));
