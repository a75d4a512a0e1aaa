// Stepping through a case's foci and then its likeliest misses, and changing them.

import { button, prompt, say } from "./dom.js";
import { offerLassos } from "./lasso.js";
import { map, moveTo, prepareMove, toLatLng } from "./map.js";
import { get, inTurn, post, saving } from "./server.js";
import { openSlide, show, shown } from "./slides.js";

const MARGIN = 0.2; // around a focus, of its size
const PAUSE_MS = 400; // before the next focus is fetched, so that this one comes first
const highlight = L.polygon([], { color: "#000", weight: 3, dashArray: "8 6", fill: false }).addTo(map);
const changes = []; // what was changed in this tab, for undoing
let misses = null; // of `missesCase`, once they are asked for
let missesCase = null;
let current = null;
let position = -1; // in the queue; it stays when the item there is removed

const queue = () => [...(shown.case?.foci ?? []), ...(misses ?? [])];
const isMiss = (item) => item.place.startsWith("miss-");
const isCurrent = (item) => item.slide === current?.slide && item.place === current.place;

async function fetchMisses() {
  prompt("Looking for likely misses…");
  const slides = shown.case.slides.filter((slide) => slide.isMeasured);
  const found = await Promise.all(slides.map(({ key }) => get(`slides/${key}/misses`)));
  misses = found.flat().sort((first, second) => second.mm2 * second.certainty - first.mm2 * first.certainty);
}

function inWords(item) {
  const kind = isMiss(item) ? misses : shown.case.foci;
  const parts = [
    `${isMiss(item) ? "Possible miss" : "Focus"} ${kind.findIndex(isCurrent) + 1} of ${kind.length}`,
    `${item.mm.toPrecision(2)} mm`,
    `${item.mm2.toPrecision(2)} mm²`,
    item.certainty !== null && `certainty ${item.certainty.toFixed(2)}`,
    item.pattern45 !== null && `${item.pattern45.toFixed(0)}% pattern 4 or 5`,
    item.checked && "answered",
  ];
  return `${parts.filter(Boolean).join(", ")}.`;
}

function describe() {
  if (missesCase !== shown.case?.name) [misses, missesCase, current, position] = [null, shown.case?.name, null, -1];
  current = (current?.slide === shown.slide.key && !shown.isBlind && queue().find(isCurrent)) || null;
  if (!current) highlight.setLatLngs([]);
  if (shown.isBlind) return;
  const foci = shown.case?.foci ?? [];
  const summary = `Foci in this case: ${foci.length}, of which ${foci.filter((each) => each.checked).length} accepted.`;
  prompt(current ? inWords(current) : summary, buttons);
}

async function visit(item) {
  current = item;
  const move = (slide) => moveTo(item.box, slide.scan.mpp, MARGIN);
  const outline = get(`slides/${item.slide}/outlines/${item.place}`);
  highlight.setLatLngs([]);
  if (item.slide === shown.slide.key && shown.slide.scan) move(shown.slide);
  else await openSlide(item.slide, move);
  position = queue().findIndex(isCurrent);
  describe();
  highlight.setLatLngs((await outline).map(toLatLng));
  const next = queue()[position + 1];
  if (next && next.slide !== item.slide)
    get(`slides/${next.slide}/outlines/${next.place}`).catch(() => {}); // opens it
  else if (next) setTimeout(() => isCurrent(item) && prepareMove(next.box, MARGIN), PAUSE_MS);
}

/** Go to the next item that is wanted. Misses are looked for only once the foci have run out. */
async function advance(isWanted) {
  if (!shown.case) return;
  const find = () => queue().find(isWanted);
  if (!(find() || misses)) await fetchMisses();
  if (find()) return visit(find());
  [current, position] = [null, queue().length];
  describe();
  prompt("No further focus or likely miss. Look over the rest of each slide, since the model misses some tumor.");
}

async function edit(key, request) {
  try {
    show(await post(`slides/${key}`, { ...request, version: shown.slide.version }));
  } catch (error) {
    if (error.isConflict) await openSlide(key, null);
    throw error;
  }
  say(shown.slide.message);
}

async function change(request) {
  const [{ key }, item] = [shown.slide, request.place && current];
  if (!item) current = null;
  await edit(key, request);
  changes.push({ key, item, after: shown.slide.version });
}

async function answer(action) {
  if (!current) return;
  const item = current;
  await change({ action, place: item.place });
  item.checked = true;
  await advance((each) => !each.checked);
}

async function undo() {
  if (!changes.length) return say("There is nothing to undo.");
  const { key, item, after } = changes.pop();
  if (key !== shown.slide.key) await openSlide(key);
  if (shown.slide.version !== after) return say("This slide was changed elsewhere since, so that step stays.");
  await edit(key, { action: "undo" });
  if (!item) return;
  item.checked = false;
  await visit(item);
}

const buttons = [
  button(
    "Back",
    "b",
    inTurn(() => position > 0 && visit(queue()[Math.min(position, queue().length) - 1])),
  ),
  button(
    "Next",
    "n",
    inTurn(() => advance((_, index) => index > position)),
  ),
  button(
    "Tumor",
    "y",
    saving(() => answer("accept")),
  ),
  button(
    "Not tumor",
    "x",
    saving(() => answer("reject")),
  ),
  button("Undo", "u", saving(undo)),
];

export function offerReview() {
  offerLassos(saving((action, lasso) => shown.slide.scan && change({ action, lasso })));
  addEventListener("slide", describe);
  addEventListener(
    "tables", // the patterns are worked out with them
    inTurn(() => shown.isBlind || openSlide(shown.slide.key, null)),
  );
}
