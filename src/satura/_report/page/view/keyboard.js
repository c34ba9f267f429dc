// Makes the many parts of a picture reachable by keyboard, as one stop of the Tab key.

export class Roving {
  #elements;
  #stop;

  /**
   * The arrow keys, Home and End move among `elements`, and Enter or Space clicks one.
   * `vertical(index, step)` gives the index above or below, where that is not the next.
   */
  constructor(elements, vertical = (index, step) => index + step) {
    this.#elements = elements;
    elements.forEach((element, index) => {
      element.setAttribute("role", "button");
      element.setAttribute("tabindex", -1);
      element.addEventListener("focus", () => this.stopAt(element));
      element.addEventListener("keydown", (event) => this.#onKey(event, index, vertical));
    });
    if (elements.length) this.stopAt(elements[0]);
  }

  /** Where the Tab key enters. */
  stopAt(element) {
    this.#stop?.setAttribute("tabindex", -1);
    (this.#stop = element).setAttribute("tabindex", 0);
  }

  #onKey(event, index, vertical) {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const click = () => void event.target.dispatchEvent(new MouseEvent("click"));
    const act = {
      Enter: click,
      " ": click,
      ArrowLeft: () => index - 1,
      ArrowRight: () => index + 1,
      ArrowUp: () => vertical(index, -1),
      ArrowDown: () => vertical(index, 1),
      Home: () => 0,
      End: () => this.#elements.length - 1,
    }[event.key];
    if (!act) return;
    event.preventDefault();
    this.#elements[act()]?.focus();
  }
}
