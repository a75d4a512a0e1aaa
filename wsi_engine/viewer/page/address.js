// The address names the slide, the place and the layers.

import { chosen } from "./layers.js";
import { map, toLatLng, toPoint } from "./map.js";

export const linkTo = (key) => `#slide=${key}`;

export function readAddress(hash) {
  const given = new URLSearchParams(hash.slice(1));
  const [x, y, zoom] = (given.get("at") ?? "").split(",").map(Number.parseFloat);
  const view = Number.isFinite(x + y + zoom) ? { center: toLatLng([x, y]), zoom } : null;
  return { key: given.get("slide"), caseName: given.get("case"), view, layers: given.get("layers")?.split(",") };
}

/** Another slide gets an entry of its own in the history. */
export function writeAddress(key) {
  const at = [...toPoint(map.getCenter()).map(Math.round), map.getZoom()];
  const address = `${linkTo(key)}&at=${at}&layers=${[...chosen].filter(Boolean)}`;
  if ([null, key].includes(readAddress(location.hash).key)) history.replaceState(null, "", address);
  else history.pushState(null, "", address);
}
