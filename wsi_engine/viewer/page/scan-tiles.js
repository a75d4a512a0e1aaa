// The scan's tiles. The browser may store none, so those of the next place are fetched ahead and held here.

export const SCAN_TILE = 256;
const ahead = []; // while the page holds an image, the browser uses it again for the same address

/** Fetch the tiles of a slide that a view of `size` screen pixels would show, around a point of the scan. */
export function fetchAhead(slide, [x, y], zoom, size) {
  const level = Math.max(-Math.round(zoom), 0);
  const span = SCAN_TILE * 2 ** level;
  const indices = (middle, length, end) => {
    const reach = length / 2 / 2 ** zoom;
    const first = Math.floor(Math.max(middle - reach, 0) / span);
    return Array.from({ length: Math.ceil(Math.min(middle + reach, end) / span) - first }, (_, step) => first + step);
  };
  ahead.length = 0;
  for (const row of indices(y, size.y, slide.scan.size[1])) {
    for (const column of indices(x, size.x, slide.scan.size[0])) {
      const src = `slides/${slide.key}/scan/${level}/${column}/${row}?`;
      ahead.push(Object.assign(new Image(), { alt: "", fetchPriority: "low", src }));
    }
  }
}
