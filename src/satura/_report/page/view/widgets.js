// The parts that the tabs are made of.

import { fill, html } from "view/dom.js";
import { count } from "view/format.js";

export function card(title, note, ...content) {
  return html("section.card", html("h2", title), note && html("p.note", note), content);
}

export function empty(text) {
  return html("p.empty", text);
}

export function figure(label, value, note, tone) {
  return html(
    "div.figure",
    { "data-tone": tone },
    html("div.label", label),
    html("div.value", value),
    html("div.note", note),
  );
}

export function badge(text, tone) {
  return html("span.badge", { "data-tone": tone }, text);
}

export function link(text, onclick) {
  return html("button.link", { type: "button", onclick }, text);
}

/** A column whose heading starts with ">" holds numbers. `kind` is a class for the style sheet. */
export function table(headings, rows, kind = "plain") {
  const cell = (tag, column, content) =>
    html(headings[column].startsWith(">") ? `${tag}.number` : tag, content);
  const head = headings.map((text, column) => cell("th", column, text.replace(">", "")));
  const body = rows.map((row) =>
    html(
      "tr",
      row.map((content, column) => cell("td", column, content)),
    ),
  );
  const parts = [html("thead", html("tr", head)), html("tbody", body)];
  return html("div.table", html(`table.${kind}`, parts));
}

export function bar(fraction, family) {
  return html(
    "div.bar",
    html("div", { style: `width: ${100 * fraction}%`, "data-family": family }),
  );
}

/** The first few of a list of names, and a button for the rest. */
export function names(list, most, show = nodeName) {
  const element = html("span.names");
  const render = (isOpen) => {
    const text = isOpen ? "show fewer" : `and ${count(list.length - most)} more`;
    const toggle = link(text, () => render(!isOpen).lastChild.focus({ preventScroll: true }));
    toggle.classList.add("more");
    toggle.ariaExpanded = isOpen;
    const shown = isOpen ? list : list.slice(0, most);
    return fill(
      element,
      shown.map((name) => show(name)),
      list.length > most && toggle,
    );
  };
  return render(false);
}

/** It is shown whole, since names may differ anywhere, and breaks after its slashes. */
export function nodeName(name) {
  return html(
    "code",
    name.split(/(?<=\/)/).map((part, index) => [index > 0 && html("wbr"), part]),
  );
}

export function choice(label, options, onchange) {
  return html(
    "select",
    { "aria-label": label, onchange: (event) => onchange(event.target.selectedIndex) },
    options.map((text) => html("option", text)),
  );
}
