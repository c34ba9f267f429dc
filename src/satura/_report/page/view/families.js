// Sorts operators into the few families that the pictures colour by.

const PATTERNS = {
  attention: /Attention/,
  convolution: /Conv|Winograd|Depthwise/,
  product: /MatMul|Gemm|Einsum|Product/,
  reduction: /Reduce|Norm|Softmax|Pool|ArgM|Sort|TopK|Cum|Suppress/,
  movement: /Reshape|Transpose|Broadcast|Slice|Pad|Concat|Gather|Scatter|Buffered/,
};

export const FAMILY_NAMES = {
  attention: "Attention",
  convolution: "Convolution",
  product: "Matrix product",
  reduction: "Norm, pool or reduction",
  elementwise: "Elementwise",
  movement: "Data movement",
};

/** A fused kernel is known by what it computes, not by the views through which it reads. */
export function titleOf(operators) {
  const computing = operators.filter(
    (name) => familyOf([name]) !== "movement" || name === "Gather",
  );
  return (computing.length ? computing : operators).join(" + ");
}

/** A fused kernel belongs with its heaviest operator. */
export function familyOf(operators) {
  const families = operators.map(
    (name) => Object.keys(PATTERNS).find((family) => PATTERNS[family].test(name)) ?? "elementwise",
  );
  return Object.keys(FAMILY_NAMES).find((family) => families.includes(family)) ?? "movement";
}
