// The scan's tiles. The browser may store none, so those of the next place are fetched ahead and held here.

export const SCAN_TILE = 256;
let ahead = new Map(); // images by their address

export const ScanLayer = L.TileLayer.extend({
  createTile(place, done) {
    const address = this.getTileUrl(place);
    const image = ahead.get(address);
    ahead.delete(address);
    if (!image?.naturalWidth || !image.complete) return L.TileLayer.prototype.createTile.call(this, place, done);
    queueMicrotask(() => done(null, image));
    return image;
  },
});

/** Fetch the tiles of a slide that a view of `size` screen pixels would show, around a point of the scan. */
export function fetchAhead(slide, [x, y], zoom, size) {
  const level = Math.max(-Math.round(zoom), 0);
  const span = SCAN_TILE * 2 ** level;
  const indices = (middle, length, end) => {
    const reach = length / 2 / 2 ** zoom;
    const first = Math.floor(Math.max(middle - reach, 0) / span);
    return Array.from({ length: Math.ceil(Math.min(middle + reach, end) / span) - first }, (_, step) => first + step);
  };
  ahead = new Map();
  for (const row of indices(y, size.y, slide.scan.size[1])) {
    for (const column of indices(x, size.x, slide.scan.size[0])) {
      const src = `slides/${slide.key}/scan/${level}/${column}/${row}?`;
      ahead.set(src, Object.assign(new Image(), { alt: "", fetchPriority: "low", src }));
    }
  }
}
