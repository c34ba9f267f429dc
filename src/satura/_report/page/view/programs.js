// Joins each call of a native program with its loop IR and with the operators that it fuses.

import { familyOf, titleOf } from "view/families.js";

export function readPrograms(details) {
  let number = 0;
  return details.programs.map((program, index) => {
    const kernelsOf = ({ graph }) => [...Map.groupBy(graph.nodes, (node) => node.kernel)];
    const members = new Map(withBodies("", program.graph).flatMap(kernelsOf));
    const calls = program.calls.map((call) => {
      // A copy, or the counting of a loop, computes no region of the graph.
      const nodes = call.region === null ? [] : (members.get(call.region) ?? []);
      const operators = nodes.map((node) => node.op);
      const runs = call.runs ?? 1; // the first version of details.json does not say
      return {
        ...call,
        runs,
        total: runs * call.microseconds,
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

/** A graph, and then the bodies of its branches and loops, as {name, graph}. */
export function withBodies(name, graph) {
  const inner = graph.nodes.flatMap(({ op, origins, bodies }) =>
    bodies.flatMap((body, index) => {
      const part = bodies.length > 1 ? ["Then", "Else"][index] : "Body";
      return withBodies(`↳ ${part} of ${origins[0] ?? op}`, body);
    }),
  );
  return [{ name, graph }, ...inner];
}
