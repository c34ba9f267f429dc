// The optimizations that were left on the table, and why.

import { html } from "view/dom.js";
import { sentence } from "view/format.js";
import { card, empty, link, names, nodeName, table } from "view/widgets.js";

const TITLES = {
  fallback: "Operators without native code",
  budget: "Budgets that ran out",
  fusion: "Operators that were not fused",
  layout: "Layout conversions",
  broadcast: "Broadcasts that are written out",
};

/** `reworded` gives the options in a message the names by which the reader knows them. */
export function missedTab({ missed }, showInGraph, reworded) {
  if (!missed.length) {
    return empty("No blocked fusion, layout conversion, fallback or spent budget was found.");
  }
  const nodeLink = (name) => link(nodeName(name), () => showInGraph(name));
  const rank = ([kind]) => Object.keys(TITLES).indexOf(kind);
  const kinds = [...Map.groupBy(missed, (item) => item.kind)].sort((a, b) => rank(a) - rank(b));
  const cards = kinds.map(([kind, items]) => {
    const rows = items.map(({ message, nodes }) => [
      sentence(reworded(message)),
      names(nodes, 3, nodeLink),
    ]);
    return card(TITLES[kind] ?? kind, null, table(["What and why", "ONNX nodes"], rows, "missed"));
  });
  return html("div.stack", cards);
}
