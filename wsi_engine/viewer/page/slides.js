// The slide that is shown, its case's figure, and the list of cases.

import { linkTo, writeAddress } from "./address.js";
import { byId, element, say } from "./dom.js";
import { showLayers } from "./layers.js";
import { map, moveTo, showScan } from "./map.js";
import { get } from "./server.js";

const MOST_LISTED = 300;
let cases = [];

/** What the server last said: `slide` and `case`. While `isBlind`, nothing of the model is drawn. */
export const shown = { slide: null, case: null, isBlind: false };

export const wholeSlide = (slide = shown.slide) => slide?.scan && moveTo([0, 0, ...slide.scan.size], slide.scan.mpp);

export function listCases(given) {
  cases = given;
  drawList();
}

/** Fetch a slide and show it. `move` sets the view before any tile is asked for. */
export async function openSlide(key, move = wholeSlide) {
  const missing = ({ message }) => ({ slide: { key, name: "No slide", message }, case: null });
  show(await get(`slides/${encodeURIComponent(key)}`).catch(missing), move);
}

export function show(answer, move) {
  const { slide } = answer;
  const isOther = slide.key !== shown.slide?.key || Boolean(slide.scan) !== Boolean(shown.slide.scan);
  Object.assign(shown, answer);
  if (isOther) {
    showLayers(null);
    showScan({});
  }
  if (slide.scan) move?.(slide);
  if (isOther || !slide.scan) {
    showScan(slide);
    say([slide.message, slide.scan?.hasScan === false ? "The scan is gone or has changed." : ""].join(" ").trim());
  }
  showLayers(shown.isBlind ? null : slide);
  drawHeader();
  drawList();
  noteAddress();
  dispatchEvent(new Event("slide"));
}

export function noteAddress() {
  if (shown.slide && !shown.isBlind) writeAddress(shown.slide.key);
}

function drawHeader() {
  const { slide, case: own } = shown;
  document.title = own ? `${own.name}: ${slide.name}` : slide.name;
  byId("case-name").textContent = shown.isBlind ? "Spot check" : document.title;
  byId("figure").textContent = !own ? "" : own.percent === null ? "No tumor percentage" : `${own.figure} tumor`;
  byId("about-case").textContent = [
    own?.modelFigure && `Reviewed; the model gave ${own.modelFigure}.`,
    own?.group && `Estimated Grade Group ${own.group}.`,
    own?.percent === null && own.concerns[0],
  ]
    .filter(Boolean)
    .join(" ");
  byId("report").href = `results/${own?.report ?? "index.html"}`;
}

function entry(kind, key, name, figure, notes) {
  const parts = [element("span", {}, name), element("span", {}, figure), element("small", {}, notes.join("; "))];
  return element("a", { className: kind, ...(key && { href: linkTo(key) }) }, ...parts);
}

function slideEntry({ key, name, figure, state, flags, message }) {
  const made = entry("slide", key, name, figure, [state, ...(key ? flags : [message])].filter(Boolean));
  if (key === shown.slide.key) made.ariaCurrent = "page";
  return made;
}

function drawList() {
  const wanted = byId("search").value.toLowerCase();
  const own = cases.find(({ name }) => name === shown.case?.name);
  if (own) Object.assign(own, { figure: shown.case.figure, concerns: shown.case.concerns });
  const found = cases.filter(({ name }) => name.toLowerCase().includes(wanted));
  const start = Math.max(found.indexOf(own) - MOST_LISTED + 1, 0);
  const entries = found
    .slice(start, start + MOST_LISTED)
    .flatMap((each) => [
      entry("case", each.first, each.name, each.figure, each === own || !each.concerns.length ? [] : ["to check"]),
      ...(each === own ? shown.case.slides.map(slideEntry) : []),
    ]);
  const more = found.length > MOST_LISTED ? [`Search to see the other ${found.length - MOST_LISTED}.`] : [];
  byId("case-list").replaceChildren(...entries, ...more);
}

byId("search").oninput = drawList;
map.on("moveend", noteAddress);
