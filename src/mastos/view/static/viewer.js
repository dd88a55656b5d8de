// The deep-zoom picture, its overlays and its scale bar. Places are in the image's level-0 pixels.
import { el, fill } from "./page.js";

// Okabe and Ito's colours. Classes differ in shape too: positive cells are discs, and negative ones rings.
export const COLOURS = { positive: "#d55e00", negative: "#0072b2", green: "#009e73", yellow: "#f0e442", sky: "#56b4e9", purple: "#cc79a7" };
const REGIONS = {
  exclude: { colour: "#000", wash: "#0005", dash: [8, 5] },
  include: { colour: COLOURS.green, dash: [8, 5] },
  check: { colour: COLOURS.purple },
  replace: { colour: COLOURS.purple },
};

export class Viewer {
  layers = new Map();
  cells = null;
  showsCells = true;
  #ring = [];

  // `on` has `moved`, `clicked(x, y)` and `drew(ring)`.
  constructor(stage, address, size, on, signal) {
    this.size = size;
    this.canvas = el("canvas");
    this.scale = el("div", { class: "scale" });
    const zoom = el("div", { class: "zoom" });
    stage.append(zoom, this.canvas, this.scale);
    const maxLevel = Math.ceil(Math.log2(Math.max(size.width, size.height)));
    const minLevel = Math.min(maxLevel, Math.log2(size.tile));
    const getTileUrl = (level, column, row) => `${address}/tiles/${maxLevel - level}/${column}/${row}`;
    this.osd = OpenSeadragon({
      element: zoom,
      drawer: "canvas",
      tileSources: { width: size.width, height: size.height, tileSize: size.tile, minLevel, maxLevel, getTileUrl },
      showNavigationControl: false,
      gestureSettingsMouse: { clickToZoom: false },
      maxZoomPixelRatio: Math.max(4, size.mpp < 10 ? 10 * size.mpp : 0),
      animationTime: 0.25,
      imageLoaderLimit: 4,
    });
    signal.addEventListener("abort", () => this.osd.destroy());
    const handle = (name, handler) => this.osd.addHandler(name, handler);
    const place = (event) => this.toImage(event.position.x, event.position.y);
    handle("update-viewport", () => this.draw());
    for (const name of ["open", "viewport-change", "after-resize"]) handle(name, on.moved);
    handle("tile-loaded", () => (stage.dataset.loaded = true));
    // Its own keys would mirror and turn the picture under the overlays.
    handle("canvas-key", (event) => (event.preventDefaultAction = !/^(Arrow|[-+=0]$)/.test(event.originalEvent.key)));
    handle("canvas-click", (event) => event.quick && on.clicked(...place(event)));
    handle("canvas-press", (event) => (this.#ring = this.draws ? [place(event)] : []));
    handle("canvas-drag", (event) => {
      event.preventDefaultAction = this.#ring.length > 0;
      if (this.#ring.length) this.#ring.push(place(event));
      this.draw();
    });
    handle("canvas-release", () => {
      const ring = this.#ring;
      this.#ring = [];
      if (ring.length > 2) on.drew(ring);
      this.draw();
    });
  }

  // The image's place at the canvas's corner, and the screen's pixels to one of the image's.
  get #frame() {
    const bounds = this.osd.viewport.getBounds(true);
    return [bounds.x * this.size.width, bounds.y * this.size.width, this.canvas.clientWidth / bounds.width / this.size.width];
  }

  get zoom() {
    return this.#frame[2];
  }

  toImage(x, y) {
    const [left, top, zoom] = this.#frame;
    return [left + x / zoom, top + y / zoom];
  }

  get box() {
    return [...this.toImage(0, 0), ...this.toImage(this.canvas.clientWidth, this.canvas.clientHeight)];
  }

  show([left, top, right, bottom]) {
    this.osd.viewport.fitBoundsWithConstraints(new OpenSeadragon.Rect(left, top, right - left, bottom - top).times(1 / this.size.width));
  }

  draw() {
    if (!this.osd.viewport || !this.canvas.clientWidth) return;
    const [left, top, zoom] = this.#frame;
    this.canvas.width = this.canvas.clientWidth * devicePixelRatio;
    this.canvas.height = this.canvas.clientHeight * devicePixelRatio;
    const pen = this.canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.lineJoin = "round";
    const at = (x, y) => [(x - left) * zoom, (y - top) * zoom];
    for (const layer of this.layers.values()) {
      if (layer.on && layer.image) {
        pen.imageSmoothingEnabled = layer.smooth;
        pen.drawImage(layer.image, ...at(layer.box[0], layer.box[1]), layer.box[2] * zoom, layer.box[3] * zoom);
      }
    }
    if (this.cells && this.showsCells) drawCells(pen, at, this.cells, Math.min(Math.max((1.6 * zoom) / this.size.mpp, 1.2), 9));
    for (const layer of this.layers.values()) {
      for (const shape of (layer.on && layer.shapes) || []) drawShape(pen, at, shape, REGIONS[shape.style] ?? layer);
    }
    drawShape(pen, at, { rings: [this.#ring] }, { colour: COLOURS.yellow });
    this.#drawScale(this.size.mpp / zoom);
  }

  #drawScale(mpp) {
    const power = 10 ** Math.floor(Math.log10(160 * mpp));
    const length = [5, 2, 1].map((step) => step * power).find((own) => own <= 160 * mpp);
    const bar = el("div");
    bar.style.width = `${length / mpp}px`;
    fill(this.scale, length >= 1000 ? `${length / 1000} mm` : `${length} µm`, bar);
  }
}

function drawShape(pen, at, { rings, label }, { colour, wash, dash = [] }) {
  pen.beginPath();
  for (const ring of rings) {
    ring.forEach(([x, y], index) => (index ? pen.lineTo(...at(x, y)) : pen.moveTo(...at(x, y))));
    pen.closePath();
  }
  pen.fillStyle = wash ?? "#0000";
  pen.fill("evenodd");
  for (const [width, style, pattern] of [[4, colour === COLOURS.yellow ? "#000a" : "#fffc", []], [2, colour, dash]]) {
    Object.assign(pen, { lineWidth: width, strokeStyle: style });
    pen.setLineDash(pattern);
    pen.stroke();
  }
  pen.setLineDash([]);
  if (label) {
    const [x, y] = at(Math.min(...rings[0].map(([own]) => own)), Math.min(...rings[0].map(([, own]) => own)));
    Object.assign(pen, { font: "bold 14px sans-serif", fillStyle: "#000", strokeStyle: "#fff", lineWidth: 3 });
    pen.strokeText(label, x + 5, y + 17);
    pen.fillText(label, x + 5, y + 17);
  }
}

function drawCells(pen, at, cells, radius) {
  const isClose = radius > 2.5;
  cells.cell.forEach((_, index) => {
    const [x, y] = at(cells.x[index], cells.y[index]);
    const colour = cells.excluded[index] ? "#888" : COLOURS[cells.positive[index] ? "positive" : "negative"];
    pen.fillStyle = colour;
    if (!isClose) return pen.fillRect(x - radius, y - radius, 2 * radius, 2 * radius);
    pen.beginPath();
    pen.arc(x, y, radius, 0, 2 * Math.PI);
    Object.assign(pen, { strokeStyle: "#fff", lineWidth: cells.positive[index] ? 2.5 : 4 });
    pen.stroke();
    if (cells.positive[index]) pen.fill();
    else Object.assign(pen, { strokeStyle: colour, lineWidth: 2 }).stroke();
    if (cells.touched[index]) {
      Object.assign(pen, { strokeStyle: "#000", lineWidth: 1.5 });
      pen.strokeRect(x - radius - 4, y - radius - 4, 2 * radius + 8, 2 * radius + 8);
    }
  });
}
