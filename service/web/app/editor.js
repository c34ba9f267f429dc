// The box for typed rules, with the line numbers that errors cite.

export class Editor {
  #text = document.getElementById("rules");
  #numbers = document.getElementById("line-numbers");

  constructor() {
    this.#text.addEventListener("input", () => this.#number());
    this.#text.addEventListener("scroll", () => this.#follow());
    addEventListener("pageshow", () => this.#number()); // a browser restores the text
    this.#number();
  }

  get value() {
    return this.#text.value;
  }

  /** Selects a line, counted from 1. */
  show(line) {
    const lines = this.value.split("\n");
    const start = lines.slice(0, line - 1).reduce((length, text) => length + text.length + 1, 0);
    this.#text.focus({ preventScroll: true });
    this.#text.setSelectionRange(start, start + (lines[line - 1]?.length ?? 0));
    const height = parseFloat(getComputedStyle(this.#text).lineHeight);
    this.#text.scrollTo(0, height * (line - 2));
  }

  #number() {
    const numbers = this.value.split("\n").map((_, index) => index + 1);
    this.#numbers.textContent = numbers.join("\n");
    this.#follow();
  }

  #follow() {
    this.#numbers.style.translate = `0 ${-this.#text.scrollTop}px`;
  }
}
