// The memory plan: where in the arena each intermediate value lies, and for how many calls.

import { fill, html } from "view/dom.js";
import { count, largest, percent, size, sum } from "view/format.js";
import { chart, legend } from "view/kernels.js";
import { Roving } from "view/keyboard.js";
import { card, choice, empty, figure } from "view/widgets.js";

export function memoryTab(programs, inspector) {
  const content = html("div.stack");
  const show = (index) => fill(content, plan(programs[index], inspector));
  show(0);
  const names = programs.map((program) => program.name);
  return html(
    "div.stack",
    programs.length > 1 && html("div", choice("Segment", names, show)),
    content,
  );
}

function plan({ calls, allocations, arena_bytes: arena }, inspector) {
  if (!arena) return empty("The kernels write only outputs, so this program needs no arena.");
  const writer = (allocation) =>
    calls.at(Math.min(Math.max(allocation.first, 0), calls.length - 1));
  const blocks = allocations.map((allocation) => {
    const { offset, bytes, first, last } = allocation;
    const call = writer(allocation);
    const place = {
      left: first / calls.length,
      width: (last - first + 1) / calls.length,
      bottom: offset / arena,
      height: bytes / arena,
    };
    return html("div.block", {
      style: Object.entries(place)
        .map(([side, part]) => `${side}: ${100 * part}%`)
        .join("; "),
      title: `${size(bytes)} at offset ${count(offset)}, written by ${call.number}. ${call.title}`,
      "data-family": call.family,
      onclick: () => inspector.showCall(call),
    });
  });
  new Roving(blocks);
  const unshared = sum(allocations, (allocation) => allocation.bytes);
  const needed = mostLive(allocations, calls);
  const note =
    "Each block is a value or a kernel's workspace: across, the calls that need it; " +
    "upwards, its place in the arena. Click one for the kernel that writes it.";
  return [
    card(
      "Memory plan",
      note,
      chart(size(arena), size(arena / 2), calls, html("div.arena", blocks)),
      legend(allocations.map(writer), (some) => count(some.length)),
    ),
    html(
      "div.figures",
      figure("Arena", size(arena), "allocated once for each concurrent call"),
      figure("Live at the peak", size(needed), `${percent(needed, arena)} of the arena`),
      figure("Without reuse", size(unshared), `in ${count(allocations.length)} blocks`),
    ),
  ];
}

function mostLive(allocations, calls) {
  const live = calls.map(() => 0);
  for (const { first, last, bytes } of allocations) {
    for (let time = Math.max(first, 0); time <= Math.min(last, calls.length - 1); time++) {
      live[time] += bytes;
    }
  }
  return largest(live, (bytes) => bytes);
}
