// Joins each call of a native program with its loop IR and with the operators that it fuses.

import { familyOf, titleOf } from "view/families.js";

export function readPrograms(details) {
  let number = 0;
  return details.programs.map((program, index) => {
    const members = grouped(program.graph.nodes, (node) => node.kernel);
    const calls = program.calls.map((call) => {
      // Calls in the bodies of branches and loops have no region in the graph that is drawn.
      const nodes = call.region === null ? [] : (members.get(call.region) ?? []);
      const operators = nodes.map((node) => node.op);
      return {
        ...call,
        number: ++number,
        operators,
        title: titleOf(operators) || call.kernel.replace(/_[0-9a-f]+$/, ""),
        type: nodes.at(-1)?.type,
        family: familyOf(operators),
        text: program.kernels[call.kernel],
      };
    });
    const name = details.programs.length > 1 ? `Native segment ${index + 1}` : "Native kernels";
    return { ...program, name, calls };
  });
}

export function grouped(items, key) {
  const groups = new Map();
  for (const item of items) {
    if (!groups.has(key(item))) groups.set(key(item), []);
    groups.get(key(item)).push(item);
  }
  return groups;
}
