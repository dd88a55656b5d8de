// The deep-zoom picture, its overlays and its scale bar. Places are in the image's level-0 pixels.
import { el, fill } from "./page.js";

// Okabe and Ito's colours. Classes differ in shape too: positive cells are discs, and negative ones rings.
export const COLOURS = { positive: "#d55e00", negative: "#0072b2", excluded: "#888", yellow: "#f0e442" };
const DOUBLE_CLICK = { ms: 400, px: 4 };

export class Viewer {
  layers = new Map();
  cells = null;
  showsCells = true;
  // The outlines that the server has yet to acknowledge.
  unsaved = [];
  // Whether a drag draws an outline, and does not pan.
  draws = false;
  #ring = [];
  #click = null;
  #source;

  // `on` has `loaded`, `moved`, `clicked(x, y, event)` and `drew(ring)`. `query` goes with each request for a tile.
  constructor(stage, address, size, on, signal, query = "") {
    this.size = size;
    this.canvas = el("canvas");
    this.scale = el("div", { class: "scale" });
    const zoom = el("div", { class: "zoom" });
    stage.append(zoom, this.canvas, this.scale);
    const maxLevel = Math.ceil(Math.log2(Math.max(size.width, size.height)));
    const levels = { width: size.width, height: size.height, tileSize: size.tile, minLevel: Math.min(maxLevel, Math.log2(size.tile)), maxLevel };
    this.#source = (own) => ({ ...levels, getTileUrl: (level, column, row) => `${address}/tiles/${maxLevel - level}/${column}/${row}${own}` });
    this.osd = OpenSeadragon({
      element: zoom,
      drawer: "canvas",
      tileSources: this.#source(query),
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
    if (size.box) handle("open", () => this.show(size.box));
    for (const name of ["tile-loaded", "tile-load-failed"]) this.osd.addOnceHandler(name, on.loaded);
    // Its own keys would mirror and turn the picture under the overlays.
    handle("canvas-key", (event) => (event.preventDefaultAction = !/^(Arrow|[-+=0]$)/.test(event.originalEvent.key)));
    handle("canvas-click", (event) => event.quick && !this.#isSecondClick(event) && on.clicked(...place(event), event));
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

  #isSecondClick({ position }) {
    const [last, time] = [this.#click, performance.now()];
    this.#click = { position, time };
    return last && time - last.time < DOUBLE_CLICK.ms && position.distanceTo(last.position) <= DOUBLE_CLICK.px;
  }

  // With another tool, a second click on one place is meant.
  forgetClick() {
    this.#click = null;
  }

  // Shows other tiles of the same image. The earlier ones stay until these cover them.
  retile(query) {
    const { world } = this.osd;
    const success = ({ item }) => {
      while (world.getItemCount() > 2) world.removeItem(world.getItemAt(1));
      item.whenFullyLoaded(() => world.getIndexOfItem(item) > 0 && world.removeItem(world.getItemAt(0)));
    };
    this.osd.addTiledImage({ tileSource: this.#source(query), success });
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
    this.osd.viewport.fitBoundsWithConstraints(new OpenSeadragon.Rect(left, top, right - left, bottom - top).times(1 / this.size.width), true);
  }

  draw() {
    if (!this.osd.viewport || !this.canvas.clientWidth) return;
    const [left, top, zoom] = this.#frame;
    const [width, height] = [this.canvas.clientWidth, this.canvas.clientHeight].map((side) => Math.round(side * devicePixelRatio));
    if (this.canvas.width !== width || this.canvas.height !== height) Object.assign(this.canvas, { width, height });
    const pen = this.canvas.getContext("2d");
    pen.reset();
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
      for (const shape of (layer.on && layer.shapes) || []) drawShape(pen, at, { colour: layer.colours[0], ...shape });
      for (const { x, y, text } of (layer.on && layer.labels) || []) drawLabel(pen, text, ...at(x, y), "center");
    }
    for (const ring of [...this.unsaved, this.#ring]) drawShape(pen, at, { rings: [ring], colour: COLOURS.yellow });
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

function drawShape(pen, at, { rings, label, colour, wash, dash = [] }) {
  pen.beginPath();
  for (const ring of rings) {
    ring.forEach(([x, y], index) => (index ? pen.lineTo(...at(x, y)) : pen.moveTo(...at(x, y))));
    pen.closePath();
  }
  if (wash) Object.assign(pen, { fillStyle: wash }).fill("evenodd");
  for (const [width, style, pattern] of [[4, colour === COLOURS.yellow ? "#000a" : "#fffc", []], [2, colour, dash]]) {
    Object.assign(pen, { lineWidth: width, strokeStyle: style });
    pen.setLineDash(pattern);
    pen.stroke();
  }
  pen.setLineDash([]);
  if (label) {
    const [x, y] = at(...[0, 1].map((axis) => rings[0].reduce((least, point) => Math.min(least, point[axis]), Infinity)));
    drawLabel(pen, label, x + 5, y + 17, "left");
  }
}

function drawLabel(pen, text, x, y, textAlign) {
  Object.assign(pen, { font: "bold 14px sans-serif", fillStyle: "#000", strokeStyle: "#fff", lineWidth: 3, textAlign });
  pen.strokeText(text, x, y);
  pen.fillText(text, x, y);
}

function drawCells(pen, at, cells, radius) {
  const isClose = radius > 2.5;
  for (const cell of cells) {
    const [x, y] = at(cell.x, cell.y);
    const colour = COLOURS[cell.excluded ? "excluded" : cell.positive ? "positive" : "negative"];
    pen.fillStyle = colour;
    if (!isClose) {
      pen.fillRect(x - radius, y - radius, 2 * radius, 2 * radius);
      continue;
    }
    pen.beginPath();
    pen.arc(x, y, radius, 0, 2 * Math.PI);
    Object.assign(pen, { strokeStyle: "#fff", lineWidth: cell.positive ? 2.5 : 4 }).stroke();
    if (cell.positive) pen.fill();
    else Object.assign(pen, { strokeStyle: colour, lineWidth: 2 }).stroke();
    if (cell.touched) {
      Object.assign(pen, { strokeStyle: "#000", lineWidth: 1.5 });
      pen.strokeRect(x - radius - 4, y - radius - 4, 2 * radius + 8, 2 * radius + 8);
    }
  }
}
