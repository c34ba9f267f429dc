// The rules that matched, whether the result relies on each, and how the search went.

import { html } from "view/dom.js";
import { count, percent, plural, sentence } from "view/format.js";
import { badge, card, empty, table } from "view/widgets.js";

export function usedRules(report) {
  return Object.values(report.rules).filter((rule) => rule.used);
}

export function rulesTab(report) {
  const rules = Object.entries(report.rules).map(([name, rule]) => ({ name, ...rule }));
  rules.sort((a, b) => b.used - a.used || b.matches - a.matches);
  const own = rules.filter((rule) => rule.file);
  const builtIn = rules.filter((rule) => !rule.file);
  const note = "A match offers an alternative. A rule is used if the cheapest result relies on it.";
  return html(
    "div.columns",
    html(
      "div.stack",
      own.length > 0 && card("Your rules", null, ruleTable(own)),
      card("Built-in rules", note, builtIn.length ? ruleTable(builtIn) : empty("None matched.")),
    ),
    html("div.stack", Object.entries(report.egraph).map(search)),
  );
}

function ruleTable(rules) {
  const rows = rules.map(({ name, file, matches, used }) => [
    html("span.names", html("code", name), file && html("span.note", file)),
    count(matches),
    used ? badge("used", "good") : badge(matches ? "not chosen" : "no match"),
  ]);
  return table(["Rule", ">Matches", "Result"], rows);
}

function distance(gap) {
  if (gap === null) return "Not known";
  return gap ? `At most ${percent(gap, 1)}` : "None";
}

function search([form, { nodes, classes, iterations, stopped, extraction, gap }]) {
  const rows = [
    [
      "E-graph",
      `${plural(nodes, "term")} in ${count(classes)} ${classes === 1 ? "class" : "classes"}`,
    ],
    ["Saturation", `${sentence(stopped)}, after ${plural(iterations, "iteration")}`],
    ["Extraction", extraction.replace("ilp", "ILP")],
    ["Gap to the solver’s bound", distance(gap)],
  ];
  const list = html(
    "dl",
    rows.map(([term, value]) => [html("dt", term), html("dd", value)]),
  );
  return card(`Search for the ${form} form`, null, list);
}
