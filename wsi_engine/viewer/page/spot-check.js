// Points one at a time, without anything that the model thinks of them.

import { button, byId, prompt } from "./dom.js";
import { chooseTool } from "./lasso.js";
import { map, toLatLng } from "./map.js";
import { inTurn, post, saving } from "./server.js";
import { openSlide, shown } from "./slides.js";

const SHOWN_UM = 1; // a pixel, which is 10×
const GAP = 8; // pixels between the point and its four hairs
const hairs = `<svg viewBox="-30 -30 60 60"><path d="M${GAP} 0H30M-${GAP} 0H-30M0 ${GAP}V30M0 -${GAP}V-30"
  stroke="#00e050" stroke-width="3"/><circle r="1.5" fill="#000" stroke="#fff"/></svg>`;
const icon = L.divIcon({ html: hairs, iconSize: [60, 60], className: "point" });
const marker = L.marker([0, 0], { icon, interactive: false, keyboard: false });
let check = null;
let scope = null;

async function showPoint() {
  const [point] = check.points;
  const progress = `Point ${check.answered + 1}${check.result ? "" : ` of ${check.goal}`}: is it inside tumor?`;
  prompt(check.result ? `${check.result} ${point ? progress : ""}` : progress, buttons);
  if (!point) return marker.remove();
  const center = toLatLng([point.x, point.y]);
  const move = ({ scan }) => map.setView(center, Math.round(Math.log2(scan.mpp / SHOWN_UM)), { animate: false });
  if (point.slide === shown.slide.key) move(shown.slide);
  else await openSlide(point.slide, move);
  marker.setLatLng(center).addTo(map);
}

async function setBlind(isBlind) {
  shown.isBlind = isBlind;
  document.body.classList.toggle("blind", isBlind);
  marker.remove();
  await openSlide(shown.slide.key, null);
}

async function begin(slide) {
  chooseTool(null);
  scope = { slide };
  prompt("Drawing the points…");
  check = await post("spot-checks", scope).finally(() => dispatchEvent(new Event("slide")));
  await setBlind(true);
  await showPoint();
}

async function answer(isTumor) {
  if (!(shown.isBlind && (check.points.length || isTumor === null))) return;
  try {
    check = await post(`spot-checks/${check.name}`, { answered: check.answered, is_tumor: isTumor });
  } catch (error) {
    if (error.isConflict) check = await post("spot-checks", scope);
    throw error;
  } finally {
    await showPoint();
  }
}

const buttons = [
  ...[
    ["Tumor", "y", true],
    ["Not tumor", "x", false],
    ["Undo", "u", null],
  ].map(([label, key, isTumor]) =>
    button(
      label,
      key,
      saving(() => answer(isTumor)),
    ),
  ),
  button(
    "Leave",
    "Esc",
    inTurn(() => setBlind(false)),
  ),
];

export function offerSpotChecks() {
  byId("checks").append(
    button(
      "This case",
      "s",
      inTurn(() => begin(shown.slide.key)),
    ),
    button(
      "The whole study",
      null,
      inTurn(() => begin(null)),
    ),
  );
}
