// Tabs whose content is built when it is first shown.

import { html } from "view/dom.js";
import { count } from "view/format.js";

const STEPS = { ArrowLeft: -1, ArrowRight: 1 };

export class Tabs {
  #tabs;
  #onchange;

  /** Each tab is {name, count, build}. */
  constructor(onchange, tabs) {
    this.#onchange = onchange;
    this.#tabs = tabs.map((tab, index) => ({
      ...tab,
      panel: html("div.panel", { role: "tabpanel", "aria-label": tab.name }),
      button: html(
        "button",
        {
          type: "button",
          role: "tab",
          onclick: () => this.select(tab.name),
          onkeydown: (event) => this.#step(index, STEPS[event.key]),
        },
        tab.name,
        tab.count > 0 && html("span.count", count(tab.count)),
      ),
    }));
    const list = html(
      "div.tabs",
      { role: "tablist" },
      this.#tabs.map((tab) => tab.button),
    );
    this.element = html(
      "div",
      list,
      this.#tabs.map((tab) => tab.panel),
    );
  }

  select(name) {
    this.#onchange();
    for (const tab of this.#tabs) {
      const selected = tab.name === name;
      tab.button.setAttribute("aria-selected", selected);
      tab.button.tabIndex = selected ? 0 : -1;
      tab.panel.hidden = !selected;
      if (selected && !tab.panel.firstChild) tab.panel.append(tab.build());
    }
  }

  #step(index, step) {
    if (!step) return;
    const tab = this.#tabs.at((index + step) % this.#tabs.length);
    this.select(tab.name);
    tab.button.focus();
  }
}
