// Talking to `pseudosal review`. A page opened as a file has no server, and its state stays as it is.
import { report } from "report";

let token = new URLSearchParams(location.search).get("token");

export const served = token !== null;
export const state = {
  workspace: location.pathname,
  marks: new Map(Object.entries(report.marks)),
  corrections: new Map(),
  progress: {},
};

export const address = (path, query) => (served ? `${path}?${new URLSearchParams({ ...query, token })}` : path);

export async function request(path, query, options) {
  const response = await fetch(address(path, query), options).catch(() => {
    throw new Error("The server has stopped. Run pseudosal review again, and keep this tab open.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

// Resolves to whether anything has changed.
export async function refresh() {
  const response = await request("state", { since: state.revision });
  if (response.status === 204) return false;
  const { marks, corrections, ...rest } = await response.json();
  Object.assign(state, rest, { marks: new Map(Object.entries(marks)), corrections: new Map(Object.entries(corrections)) });
  return true;
}

// Each server has a new token. Its first tab passes that to tabs that hold unsaved work.
function shareToken() {
  const channel = new BroadcastChannel(`pseudosal ${state.workspace}`);
  channel.onmessage = ({ data }) => {
    token = data;
    history.replaceState(history.state, "", address(location.pathname) + location.hash);
  };
  channel.postMessage(token);
}

if (served) {
  await refresh();
  shareToken();
}
