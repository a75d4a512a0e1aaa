"use strict";

// Zoom 0 shows one pixel of the labels as one of the screen. A point (x, y) is the latitude -y and longitude x.
const map = L.map("map", { crs: L.CRS.Simple, minZoom: -10, maxZoom: 2, attributionControl: false, fadeAnimation: false });
const layers = L.layerGroup().addTo(map);
const element = (id) => document.getElementById(id);
const toBounds = ([left, top, right, bottom]) => L.latLngBounds([-bottom, left], [-top, right]);
let slide, overlay, ring, focus;

function addLayer(name, opacity) {
  const bounds = toBounds([0, 0, slide.width, slide.height]);
  const options = { bounds, opacity, minZoom: -10, maxZoom: 2, maxNativeZoom: 0, zIndex: name === "slide" ? 1 : 2 };
  return L.tileLayer(`tiles/${slide.index}/${name}/{z}/{x}/{y}`, options).addTo(layers);
}

function showOverlay() {
  if (overlay) layers.removeLayer(overlay);
  overlay = addLayer(element("overlay").value, element("opacity").valueAsNumber);
}

async function showSlide() {
  const index = Number(location.hash.slice(1)) || 0;
  slide = { index, ...(await (await fetch(`slides/${index}`)).json()) };
  document.querySelectorAll("nav a").forEach((link) => link.classList.toggle("open", link.hash === `#${index}`));
  layers.clearLayers();
  map.fitBounds(toBounds([0, 0, slide.width, slide.height]), { animate: false });
  if (slide.hasSlide) addLayer("slide", 1);
  showOverlay();
  focus = null;
  element("status").textContent = `Foci: ${slide.foci.length}.` + (slide.hasSlide ? "" : " The slide file is gone or has changed.");
}

function jump(step) {
  const count = slide.foci.length;
  if (!count) return;
  focus = ((focus ?? (step > 0 ? -1 : 0)) + step + count) % count;
  const bounds = toBounds(slide.foci[focus].box);
  if (ring) layers.removeLayer(ring);
  ring = L.rectangle(bounds, { color: "black", weight: 2, fill: false, dashArray: "6" }).addTo(layers);
  map.fitBounds(bounds.pad(0.15), { maxZoom: 0, animate: false });
  element("status").textContent = `Focus ${focus + 1} of ${count}, ${slide.foci[focus].mm.toFixed(1)} mm.`;
}

element("overlay").onchange = showOverlay;
element("opacity").oninput = () => overlay.setOpacity(element("opacity").valueAsNumber);
element("previous").onclick = () => jump(-1);
element("next").onclick = () => jump(1);
addEventListener("hashchange", showSlide);
showSlide();
