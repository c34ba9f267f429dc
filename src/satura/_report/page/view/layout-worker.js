// Runs dagre. A worker does not see the import map, so it is sent the library's URL.

onmessage = async ({ data: { library, nodes, edges, options } }) => {
  try {
    const dagre = await import(library);
    dagre.layout(nodes, edges, options, {});
    postMessage({ nodes, edges });
  } catch (error) {
    postMessage({ error: String(error) });
  }
};
