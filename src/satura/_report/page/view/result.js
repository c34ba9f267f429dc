// A finished job: the headline figures, and a tab for each way of looking at it.

import { fill, html } from "view/dom.js";
import { downloadAll, downloadsTab } from "view/downloads.js";
import { GraphsTab } from "view/graphs.js";
import { headline, subtitle } from "view/headline.js";
import { Inspector } from "view/inspector.js";
import { kernelsTab } from "view/kernels.js";
import { memoryTab } from "view/memory.js";
import { missedTab } from "view/missed.js";
import { overviewTab } from "view/overview.js";
import { readPrograms } from "view/programs.js";
import { rulesTab, skippedRuleNotices, usedRules } from "view/rules.js";
import { Tabs } from "view/tabs.js";
import { empty } from "view/widgets.js";

/** `urls` has each artifact's URL by its name. Only the service has an `archive` of them all. */
export function showResult(root, { title, report, details, urls, archive, reworded = String }) {
  const programs = readPrograms(details);
  const calls = programs.flatMap((program) => program.calls);
  const inspector = new Inspector(calls, showInGraph);
  const graphs = new GraphsTab(report, details, programs, inspector);
  const ifCompiled = (build) => () => (calls.length ? build() : empty(whyNoKernels(report)));

  const tabs = new Tabs(
    () => inspector.close(),
    [
      { name: "Overview", build: () => overviewTab(report) },
      { name: "Graphs", build: () => graphs.build() },
      {
        name: "Kernels",
        count: calls.length,
        build: ifCompiled(() => kernelsTab(calls, inspector)),
      },
      { name: "Memory", build: ifCompiled(() => memoryTab(programs, inspector)) },
      { name: "Rules", count: usedRules(report).length, build: () => rulesTab(report) },
      {
        name: "Missed",
        count: report.missed.length,
        build: () => missedTab(report, showInGraph, reworded),
      },
      { name: "Downloads", build: () => downloadsTab(urls, report) },
    ],
  );

  function showInGraph(name) {
    tabs.select("Graphs");
    graphs.showOrigin(name);
  }

  const all = archive && downloadAll(archive, title);
  const heading = html("header.heading", html("h1", { tabindex: -1 }, title), subtitle(report), all);
  const notices = skippedRuleNotices(report);
  fill(root, heading, headline(report), notices, tabs.element, inspector.element);
  document.title = `${title} · satura`;
  tabs.select("Overview");
}

function whyNoKernels(report) {
  if (!report.native) return "Only the portable model was made, so there are no kernels.";
  if (report.native.shapes) return "This model needs no native kernel.";
  return "Nothing has been compiled ahead: see the notes above.";
}
