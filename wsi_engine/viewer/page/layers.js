// The overlays, each with its key and its legend.

import { button, byId, element } from "./dom.js";
import { map, tileLayer, toBounds } from "./map.js";

const CALCULI = { title: "Calculi", key: "k", legend: { calculus: [0, 158, 115] }, is_line: true };
const kinds = {};
const buttons = {};
const drawn = new Map();
let slide = null;
let isHidden = false;

export const chosen = new Set();

export function offerLayers(given, onChange) {
  Object.assign(kinds, given, { calculi: CALCULI });
  const change = () => {
    showLayers(slide);
    onChange();
  };
  for (const [name, { title, key, legend }] of Object.entries(kinds)) {
    buttons[name] = button(title, key, () => {
      if (!chosen.delete(name) || isHidden) chosen.add(name);
      isHidden = false;
      change();
    });
    const entries = Object.entries(legend).map(([meaning, color]) =>
      element("span", {}, element("span", { className: "swatch", style: `background: rgb(${color})` }), meaning),
    );
    byId("layers").append(buttons[name], element("div", { className: "legend" }, ...entries));
  }
  buttons.hide = button("Hide all", "h", () => {
    isHidden = !isHidden;
    change();
  });
  byId("layers").append(buttons.hide);
  byId("opacity").oninput = () => showLayers(slide);
}

function calculusRings({ scan }) {
  const options = { radius: 14, color: `rgb(${CALCULI.legend.calculus})`, weight: 3, fill: false };
  return L.layerGroup(scan.calculi.map((box) => L.circleMarker(toBounds(box).getCenter(), options)));
}

/** Draw the chosen layers of a slide, or none. Tiles of an earlier version stay until the new ones have come. */
export function showLayers(next) {
  const [isSame, isCurrent] = [next?.key === slide?.key, next?.version === slide?.version];
  slide = next;
  for (const [name, kind] of Object.entries(kinds)) {
    const isWanted = chosen.has(name) && !isHidden && Boolean(slide?.scan);
    const earlier = drawn.get(name);
    buttons[name].ariaPressed = chosen.has(name);
    if (!(earlier && isWanted && isSame && isCurrent)) {
      drawn.delete(name);
      if (isWanted) {
        const options = { version: slide.version, zIndex: kind.is_line ? 2 : 1 };
        drawn.set(name, (name === "calculi" ? calculusRings(slide) : tileLayer(slide, name, options)).addTo(map));
      }
      const replacement = isSame && name !== "calculi" ? drawn.get(name) : null;
      if (earlier && replacement?.isLoading()) replacement.once("load remove", () => earlier.remove());
      else earlier?.remove();
    }
    if (!kind.is_line) drawn.get(name)?.setOpacity(byId("opacity").valueAsNumber);
  }
  buttons.hide.ariaPressed = isHidden;
  map.getPane("overlayPane").hidden = isHidden;
}
