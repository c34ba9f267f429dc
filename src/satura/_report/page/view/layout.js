// Places a graph's boxes and edges with dagre, off the main thread.

// dagre's work grows with the ranks that edges cross, and a mask that every layer reads would
// cross them all. So a value's edges go only to the readers within so many ranks of its first.
const REACH = { withFewReaders: 100, withMany: 12 };
const FEW_READERS = 4;
const SPACING = { nodesep: 24, ranksep: 26, edgesep: 14 };

/**
 * Gives each box, which must have a `width` and a `height`, the `x` and `y` of its centre.
 * Returns the edges as {from, to, points}; one that is too long to draw has no points.
 */
export async function layOut(boxes) {
  const edges = boxes.flatMap((to) => to.inputs.map((from) => ({ from, to })));
  const drawn = shortEdges(boxes, edges);
  const ids = new Map(boxes.map((box, index) => [box, String(index)]));
  const placed = await runDagre(
    boxes.map((box) => ({ v: ids.get(box), width: box.width, height: box.height })),
    drawn.map(({ from, to }) => ({ v: ids.get(from), w: ids.get(to) })),
  );
  placed.nodes.forEach(({ x, y }, index) => Object.assign(boxes[index], { x, y }));
  placed.edges.forEach(({ points }, index) => Object.assign(drawn[index], { points }));
  return edges;
}

function shortEdges(boxes, edges) {
  const depths = new Map();
  for (const box of boxes) {
    depths.set(
      box,
      box.inputs.reduce((depth, x) => Math.max(depth, depths.get(x) + 1), 0),
    );
  }
  return [...Map.groupBy(edges, (edge) => edge.from).values()].flatMap((siblings) => {
    const nearest = siblings.reduce((depth, x) => Math.min(depth, depths.get(x.to)), Infinity);
    const reach = siblings.length > FEW_READERS ? REACH.withMany : REACH.withFewReaders;
    return siblings.filter((edge) => depths.get(edge.to) - nearest <= reach);
  });
}

function runDagre(nodes, edges) {
  const worker = new Worker(import.meta.resolve("view/layout-worker.js"), { type: "module" });
  worker.postMessage({ library: import.meta.resolve("dagre"), nodes, edges, options: SPACING });
  return new Promise((resolve, reject) => {
    worker.onmessage = ({ data }) => (data.error ? reject(new Error(data.error)) : resolve(data));
    worker.onerror = (event) => reject(new Error(event.message ?? "the worker did not start"));
  }).finally(() => worker.terminate());
}
