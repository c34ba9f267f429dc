// The parts that the tabs are made of.

import { html } from "view/dom.js";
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

/** A column whose heading starts with ">" holds numbers. */
export function table(headings, rows) {
  const cell = (tag, column, content) =>
    html(headings[column].startsWith(">") ? `${tag}.number` : tag, content);
  const head = headings.map((text, column) => cell("th", column, text.replace(">", "")));
  const body = rows.map((row) =>
    html(
      "tr",
      row.map((content, column) => cell("td", column, content)),
    ),
  );
  return html("div.table", html("table", html("thead", html("tr", head)), html("tbody", body)));
}

export function bar(fraction, family) {
  return html(
    "div.bar",
    html("div", { style: `width: ${100 * fraction}%`, "data-family": family }),
  );
}

/** The first few of a list of names, and how many more there are. */
export function names(list, most, show = (name) => html("code", name)) {
  const more = list.length - most;
  const rest = more > 0 && html("span.note", `and ${count(more)} more`);
  return html("span.names", list.slice(0, most).map(show), rest);
}

export function choice(label, options, onchange) {
  return html(
    "select",
    { "aria-label": label, onchange: (event) => onchange(event.target.selectedIndex) },
    options.map((text) => html("option", text)),
  );
}
