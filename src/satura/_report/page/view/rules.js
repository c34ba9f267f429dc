// The rules that matched, whether the result relies on each, and how the search went.

import { html } from "view/dom.js";
import { count, percent, plural, sentence } from "view/format.js";
import { badge, card, empty, table } from "view/widgets.js";

export function usedRules(report) {
  return Object.values(report.rules).filter((rule) => rule.used);
}

/** A rule of the user's that never ran would otherwise look like one that is of no use. */
export function skippedRuleNotices({ rules, options }) {
  return Object.entries(rules)
    .filter(([, rule]) => rule.needs_math)
    .map(([name, { needs_math: level }]) => {
      const text = `Rule ${name} was not tried: it needs ${level} math, and this job has ${options.math}.`;
      return html("p.notice", { "data-tone": "warning" }, text);
    });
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
  const rows = rules.map((rule) => [
    html("span.names", html("code", rule.name), rule.file && html("span.note", rule.file)),
    count(rule.matches),
    outcome(rule),
  ]);
  return table(["Rule", ">Matches", "Result"], rows);
}

function outcome({ used, matches, needs_math: level, disabled }) {
  if (level) return badge(`needs ${level} math`, "warning");
  if (used) return badge("used", "good");
  return badge(disabled ? "disabled" : matches ? "not chosen" : "no match");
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
