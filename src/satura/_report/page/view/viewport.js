// Pans and zooms a drawing. Panning is the browser's own scrolling, so that scroll bars, touch and
// the keyboard all work.

import { html, svg } from "view/dom.js";

const MARGIN = 40;
const LARGEST_SCALE = 3;
const SMALLEST_LEGIBLE_SCALE = 0.35;
const SMALLEST_OPENING_SCALE = 0.7;
const CLICK_SLACK = 4;

export class Viewport {
  #canvas;
  #width;
  #height;
  #scale = 1;

  constructor(drawing, label) {
    this.#width = drawing.width + 2 * MARGIN;
    this.#height = drawing.height + 2 * MARGIN;
    const viewBox = `${-MARGIN} ${-MARGIN} ${this.#width} ${this.#height}`;
    const picture = svg(
      "svg",
      { viewBox, width: this.#width, height: this.#height },
      drawing.element,
    );
    this.#canvas = html("div.canvas", picture);
    this.element = html("div.viewport", { role: "group", "aria-label": label }, this.#canvas);
    this.element.addEventListener("wheel", (event) => this.#onWheel(event), { passive: false });
    this.element.addEventListener("pointerdown", (event) => this.#drag(event));
    this.#resize(1);
  }

  /** Shows the top of the graph, as wide as is still easy to read. */
  open(first) {
    const fitting = this.element.clientWidth / this.#width;
    if (fitting) this.#resize(Math.min(1, Math.max(fitting, SMALLEST_OPENING_SCALE)));
    if (first) this.reveal(first);
    this.element.scrollTop = 0;
  }

  fit() {
    this.#resize(this.#fittingScale());
  }

  /** Scrolls a box to the upper part, which the inspector leaves uncovered. */
  reveal(box) {
    if (this.#scale < SMALLEST_LEGIBLE_SCALE) this.#resize(1);
    const { left, top, width, height } = this.element.getBoundingClientRect();
    const point = { x: box.x + MARGIN, y: box.y + MARGIN };
    this.#scrollTo(point, { x: left + width / 2, y: top + height / 4 });
  }

  /** The point of the drawing that is at `anchor` on the screen stays there. */
  zoom(factor, anchor = this.#centre()) {
    const { left, top } = this.#canvas.getBoundingClientRect();
    const point = { x: (anchor.x - left) / this.#scale, y: (anchor.y - top) / this.#scale };
    this.#resize(Math.min(LARGEST_SCALE, Math.max(this.#fittingScale(), this.#scale * factor)));
    this.#scrollTo(point, anchor);
  }

  #centre() {
    const { left, top, width, height } = this.element.getBoundingClientRect();
    return { x: left + width / 2, y: top + height / 2 };
  }

  #fittingScale() {
    const { clientWidth, clientHeight } = this.element;
    return Math.min(1, clientWidth / this.#width, clientHeight / this.#height);
  }

  #resize(scale) {
    this.#scale = scale;
    this.#canvas.style.width = `${this.#width * scale}px`;
    this.#canvas.style.height = `${this.#height * scale}px`;
    this.#canvas.firstChild.style.scale = scale; // a new size would lay all its text out again
    this.#canvas.classList.toggle("distant", scale < SMALLEST_LEGIBLE_SCALE);
  }

  #scrollTo(point, anchor) {
    const { left, top } = this.#canvas.getBoundingClientRect();
    this.element.scrollBy(
      left + point.x * this.#scale - anchor.x,
      top + point.y * this.#scale - anchor.y,
    );
  }

  /** A pinch on a touchpad arrives as the wheel with Ctrl. */
  #onWheel(event) {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    const steps = Math.max(-30, Math.min(30, event.deltaY));
    this.zoom(Math.exp(-steps / 100), { x: event.clientX, y: event.clientY });
  }

  #drag(start) {
    const view = this.element;
    const onScrollBar = start.target === view && start.offsetX >= view.clientWidth;
    if (start.pointerType !== "mouse" || start.button !== 0 || onScrollBar) return;
    const { scrollLeft, scrollTop } = view;
    view.onpointermove = (event) => {
      const [dx, dy] = [event.clientX - start.clientX, event.clientY - start.clientY];
      if (!event.buttons) view.onpointermove = null;
      else if (Math.hypot(dx, dy) > CLICK_SLACK) {
        view.setPointerCapture(event.pointerId); // which also keeps the click from a box
        view.scrollTo(scrollLeft - dx, scrollTop - dy);
      }
    };
  }
}
