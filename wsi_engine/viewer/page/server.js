// Talking to the viewer's server.

import { byId, say } from "./dom.js";

let pending = Promise.resolve();
let changes = 0;
let unsent = 0;

async function ask(path, options) {
  const response = await fetch(path, options).catch(() => {
    throw new Error("The viewer has stopped. Start wsi-engine view again, and open the address that it prints.");
  });
  if (!response.ok) throw Object.assign(new Error(await response.text()), { isConflict: response.status === 409 });
  return response.json();
}

export const get = (path) => ask(path);

export const post = (path, body = {}) => ask(path, { method: "POST", body: JSON.stringify(body) });

/** Return a function that runs an action after all earlier ones, so that quick keys keep their order. */
export function inTurn(action) {
  return (...given) => {
    pending = pending.then(() => action(...given)).catch((error) => say(error.message));
    return pending;
  };
}

/** Do as `inTurn` does with an action that changes the study. From the key on, the header says how far it is saved. */
export function saving(action) {
  const run = inTurn(async (...given) => {
    try {
      await action(...given);
    } catch (error) {
      byId("saved").textContent = "Not saved";
      throw error;
    } finally {
      unsent--;
    }
    if (!unsent) awaitTables();
  });
  return (...given) => {
    changes++;
    unsent++;
    byId("saved").textContent = "Saving…";
    return run(...given);
  };
}

/** Say when the tables and pages have caught up with the changes, which are stored. */
async function awaitTables() {
  const change = changes;
  byId("saved").textContent = "Saved. Updating the tables…";
  try {
    let state = {};
    while (!state.isSaved && change === changes) state = await get("saved");
    if (change !== changes) return;
    byId("saved").textContent = state.error ? "Saved, but the tables are behind" : "Saved";
    if (state.error) say(state.error);
    dispatchEvent(new Event("tables"));
  } catch (error) {
    say(error.message);
  }
}
