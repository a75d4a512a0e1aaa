// The map, its scale bar and its overview. Zoom 0 shows one pixel of the scan as one of the screen.

import { byId } from "./dom.js";
import { fetchAhead, SCAN_TILE } from "./scan-tiles.js";

const ZOOMS = { minZoom: -12, maxZoom: 3 };
const OPTIONS = { ...ZOOMS, crs: L.CRS.Simple, attributionControl: false, fadeAnimation: false };
const UM_AT_1X = 10; // a pixel; a scan at 20× has 0.5
const LONGEST_BAR = 130; // pixels, as are the next two
const OVERLAY_TILE = 512;
const PROMPT_HEIGHT = 60;

export const map = L.map("map", { ...OPTIONS, zoomSnap: 0.25, preferCanvas: true }).setView([0, 0], 0);
const overview = L.map("overview", { ...OPTIONS, zoomSnap: 0, zoomControl: false });
const frame = L.rectangle(map.getBounds(), { color: "#0b5c94", weight: 2, fill: false, interactive: false });
const scans = [L.layerGroup().addTo(map), L.layerGroup().addTo(overview)];
let shown = null;

export const toLatLng = ([x, y]) => L.latLng(-y, x);
export const toPoint = ({ lat, lng }) => [lng, -lat];
export const toBounds = ([left, top, right, bottom]) => L.latLngBounds([-bottom, left], [-top, right]);

export function tileLayer(slide, name, options = {}) {
  const bounds = toBounds([0, 0, ...slide.scan.size]);
  const level = ({ z }) => -z;
  const template = `slides/${slide.key}/${name}/{level}/{x}/{y}?{version}`;
  const tileSize = name === "scan" ? SCAN_TILE : OVERLAY_TILE;
  return L.tileLayer(template, { ...ZOOMS, maxNativeZoom: 0, bounds, level, tileSize, version: "", ...options });
}

/** Show a slide's scan, or nothing. Until the next move, no tile is asked for. */
export function showScan(slide) {
  shown = slide.scan ? slide : null;
  for (const group of scans) group.clearLayers();
  byId("overview").hidden = byId("scale").hidden = !shown;
  if (!shown) return;
  overview.invalidateSize().fitBounds(toBounds([0, 0, ...slide.scan.size]), { animate: false });
  frame.addTo(overview);
  if (slide.scan.hasScan) for (const group of scans) group.addLayer(tileLayer(slide, "scan", { zIndex: 0 }));
  showScale();
}

/** Move to a box, but no closer than 20×. */
export function moveTo(box, mpp, margin = 0) {
  map.fitBounds(toBounds(box).pad(margin), {
    animate: false,
    maxZoom: Math.log2(2 * mpp),
    paddingBottomRight: [0, PROMPT_HEIGHT],
  });
}

/** Get the shown scan ready for a later `moveTo`. */
export function prepareMove(box, margin) {
  if (!shown?.scan.hasScan) return;
  const bounds = toBounds(box).pad(margin);
  const zoom = Math.min(map.getBoundsZoom(bounds, false, [0, PROMPT_HEIGHT]), Math.log2(2 * shown.scan.mpp));
  const [x, y] = toPoint(bounds.getCenter());
  fetchAhead(shown, [x, y + PROMPT_HEIGHT / 2 / 2 ** zoom], zoom, map.getSize());
}

function showScale() {
  frame.setBounds(map.getBounds());
  if (!shown) return;
  const um = shown.scan.mpp / 2 ** map.getZoom();
  const power = 10 ** Math.floor(Math.log10(LONGEST_BAR * um));
  const length = power * [5, 2, 1].find((digit) => digit * power <= LONGEST_BAR * um);
  byId("bar").style.width = `${length / um}px`;
  byId("bar-length").textContent = length < 1000 ? `${length} µm` : `${length / 1000} mm`;
  byId("magnification").textContent = `${Number((UM_AT_1X / um).toPrecision(2))}×`;
}

for (const handler of ["dragging", "scrollWheelZoom", "doubleClickZoom", "touchZoom", "boxZoom", "keyboard"]) {
  overview[handler].disable();
}
overview.on("click", (event) => map.panTo(event.latlng, { animate: false }));
map.on("move zoomend", showScale);
