// Where the user is. It lies in the address, so that Back, reload and bookmarks all work.
import { announce } from "dom";

const START = { show: "all", sort: "least", search: "", page: "1", image: "" };

export const place = {};

export function go(changes, { push = false } = {}) {
  const wanted = Object.entries({ ...place, ...changes }).filter(([key, value]) => String(value) !== START[key]);
  const hash = `#${new URLSearchParams(wanted)}`;
  if (push) history.pushState({ pushed: true }, "", hash);
  else history.replaceState(history.state, "", hash);
  arrive();
}

export function arrive() {
  Object.assign(place, START, Object.fromEntries(new URLSearchParams(location.hash.slice(1))));
  announce("place");
}

addEventListener("popstate", arrive);
