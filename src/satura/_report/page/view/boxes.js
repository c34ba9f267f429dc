// Turns a graph into the boxes that are drawn: one for each operator, or for each fused kernel.

import { familyOf, titleOf } from "view/families.js";
import { count, duration } from "view/format.js";

/** The boxes, operands first. With `calls`, the members of each kernel share one. */
export function boxesOf({ nodes, outputs }, calls = []) {
  const callOf = new Map(calls.filter((x) => x.region !== null).map((x) => [x.region, x]));
  const groups = [...Map.groupBy(nodes, (node) => node.kernel ?? node).values()];
  groups.sort((a, b) => a.at(-1).id - b.at(-1).id);

  const boxOf = new Map();
  const boxes = groups.map((members) => {
    const box = operatorBox(members, callOf.get(members[0].kernel));
    for (const member of members) boxOf.set(member.id, box);
    return box;
  });
  groups.forEach((members, index) => {
    const operands = members.flatMap((member) => member.inputs.map((id) => boxOf.get(id)));
    boxes[index].inputs = [...new Set(operands)].filter((box) => box !== boxes[index]);
  });
  for (const { name, node } of outputs) {
    boxes.push({ ...portBox(name, nodes[node].type), inputs: [boxOf.get(node)] });
  }
  return boxes;
}

function operatorBox(members, call) {
  const last = members.at(-1);
  if (last.name !== null) return { ...portBox(last.name, last.type), origins: last.origins };
  const operators = members.map((member) => member.op);
  return {
    title: titleOf(operators),
    operators,
    type: last.type,
    note: call && duration(call.microseconds) + (call.runs > 1 ? ` × ${count(call.runs)}` : ""),
    family: familyOf(operators),
    origins: [...new Set([call ?? [], members].flat().flatMap((part) => part.origins))],
    constants: members.flatMap((member) => member.constants),
    call,
  };
}

/** An input or an output of the model. */
function portBox(name, type) {
  return { title: name, type, family: "port", operators: [], origins: [], constants: [] };
}
