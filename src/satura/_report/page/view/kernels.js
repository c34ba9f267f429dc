// The predicted cost of each kernel: call by call, and summed by kernel.

import { html } from "view/dom.js";
import { FAMILY_NAMES } from "view/families.js";
import { count, duration, largest, percent, sum } from "view/format.js";
import { Roving } from "view/keyboard.js";
import { bar, card, link, names, table } from "view/widgets.js";

const timeOf = (calls) => sum(calls, (call) => call.total);

export function kernelsTab(calls, inspector) {
  const note =
    "Predicted time, in the order of the calls; satura bench measures it. " +
    "Click a bar for the kernel's loop IR.";
  const notes = [
    "Calls with the same code share a kernel.",
    calls.some((call) => call.runs > 1) && "A call in a loop counts at each trip.",
    calls.some((call) => call.runs_vary) &&
      "~ marks a count that data decides. Of an If, only the dearer arm is counted.",
  ];
  return html(
    "div.stack",
    card("Cost per call", note, timeline(calls, inspector), legend(calls)),
    card("Cost per kernel", notes.filter(Boolean).join(" "), ranking(calls, inspector)),
  );
}

function timeline(calls, inspector) {
  const longest = largest(calls, (call) => call.total);
  const columns = calls.map((call) =>
    html(
      "div.column",
      {
        title: `${call.number}. ${call.title}: ${duration(call.total)}`,
        onclick: () => inspector.showCall(call),
      },
      html("div", {
        "data-family": call.family,
        style: `height: ${(100 * call.total) / longest}%`,
      }),
    ),
  );
  new Roving(columns);
  return chart(duration(longest), duration(longest / 2), calls, html("div.timeline", columns));
}

/** Puts axes around a plot that has calls from left to right. */
export function chart(top, middle, calls, plot) {
  const label = (text) => html("span", text);
  return html(
    "div.chart",
    html("div.y-axis", [top, middle, "0"].map(label)),
    plot,
    html(
      "div.x-axis",
      [calls[0], calls.at(-1)].map((call) => label(`call ${count(call.number)}`)),
    ),
  );
}

export function legend(calls, describe = (some) => percent(timeOf(some), timeOf(calls))) {
  const families = Map.groupBy(calls, (call) => call.family);
  const items = Object.entries(FAMILY_NAMES)
    .filter(([family]) => families.has(family))
    .map(([family, name]) => [html("i", { "data-family": family }), name, families.get(family)])
    .map(([swatch, name, some]) => html("span", swatch, name, html("span.note", describe(some))));
  return html("div.legend", items);
}

function ranking(calls, inspector) {
  const kernels = [...Map.groupBy(calls, (call) => call.kernel).values()];
  kernels.sort((a, b) => timeOf(b) - timeOf(a));
  const total = timeOf(calls);
  const rows = kernels.map((same) => {
    const [first] = same;
    return [
      link(first.title, () => inspector.showCall(first)),
      html("code", first.type ?? ""),
      names([...new Set(same.flatMap((call) => call.origins))], 1),
      (same.some((call) => call.runs_vary) ? "~" : "") + count(sum(same, (call) => call.runs)),
      bar(timeOf(same) / timeOf(kernels[0]), first.family),
      duration(timeOf(same)),
      percent(timeOf(same), total),
    ];
  });
  const headings = ["Kernel", "Result", "ONNX nodes", ">Calls", "", ">Time", ">Share"];
  return table(headings, rows, "ranking");
}
