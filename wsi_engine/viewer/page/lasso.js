// Drawing a loop with the mouse, a pen or a finger.

import { button, byId } from "./dom.js";
import { map, toPoint } from "./map.js";

const TOOLS = [
  ["add", "Add tumor", "a"],
  ["remove", "Remove tumor", "r"],
  ["pattern 3", "Set pattern 3", "3"],
  ["pattern 4 or 5", "Set pattern 4 or 5", "4"],
  ["leave out", "Leave out of the tissue", "e"],
];
const buttons = new Map();
const surface = byId("map");
let tool = null;
let loop = null;

/** Take up a tool, or with null put it down. */
export function chooseTool(next) {
  tool = next;
  loop?.remove();
  loop = null;
  for (const [name, made] of buttons) made.ariaPressed = name === tool;
  document.body.classList.toggle("drawing", Boolean(tool));
  if (tool) map.dragging.disable();
  else map.dragging.enable();
}

/** `onLoop` gets the tool and the points, in the scan's pixels. The tool is then put down, so the map pans again. */
export function offerLassos(onLoop) {
  for (const [name, label, key] of TOOLS) {
    buttons.set(
      name,
      button(label, key, () => chooseTool(tool === name ? null : name)),
    );
  }
  byId("lassos").append(
    ...buttons.values(),
    button("Cancel", "Esc", () => chooseTool(null)),
  );
  surface.addEventListener("pointerdown", (event) => {
    if (!tool || event.button || event.target.closest(".leaflet-control")) return;
    surface.setPointerCapture(event.pointerId);
    loop?.remove();
    loop = L.polygon([map.mouseEventToLatLng(event)], { color: "#0b5c94", weight: 2 }).addTo(map);
  });
  surface.addEventListener("pointermove", (event) => loop?.addLatLng(map.mouseEventToLatLng(event)));
  surface.addEventListener("pointercancel", () => chooseTool(tool));
  surface.addEventListener("pointerup", () => {
    if (!loop) return;
    onLoop(tool, loop.getLatLngs()[0].map(toPoint));
    chooseTool(null);
  });
}
