// Reads a model's inputs and the names of its external files, so that both can be asked for before
// the upload. It steps over the weights without reading them.

// Field numbers from onnx.proto.
const MODEL = { irVersion: 1, graph: 7 };
const GRAPH = { initializer: 5, input: 11 };
const TENSOR = { name: 8, externalData: 13 };
const ENTRY = { key: 1, value: 2 };
const VALUE_INFO = { name: 1, type: 2 };
const TYPE = { tensor: 1 };
const TENSOR_TYPE = { shape: 2 };
const SHAPE = { dim: 1 };
const DIMENSION = { value: 1, param: 2 };

/** For each kind of message, the fields that lead to tensors, and their kinds. */
const NESTING = {
  model: { 7: "graph", 25: "function" },
  function: { 7: "node" },
  graph: { 1: "node", 5: "tensor", 15: "sparse" },
  node: { 5: "attribute" },
  attribute: { 5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse" },
  sparse: { 1: "tensor", 2: "tensor" },
};

// As in onnx_io/inputs.py: these mean "any size", and not that two such sizes are equal.
const ANONYMOUS = /^(|\*|-1|None|none|null|unk|unknown|dynamic|\?.*)$/s;

const [VARINT, FIXED_64, DELIMITED, FIXED_32] = [0, 1, 2, 5];
const LONGEST_HEADER = 20;
const WINDOW_BYTES = 1 << 16;

/** {inputs, locations}, the latter being its external files. Rejects if the file is no model. */
export async function readModel(file) {
  const model = new Message(new Reader(file), 0, file.size);
  const graph = await model.first(MODEL.graph);
  if (!graph || !(await model.first(MODEL.irVersion))) throw new Error("this is no model");
  const locations = new Set();
  await findLocations(model, "model", locations);
  return { inputs: await readInputs(graph), locations: [...locations] };
}

async function findLocations(message, kind, found) {
  if (kind === "tensor") {
    for (const entry of await message.all(TENSOR.externalData)) {
      const key = await (await entry.first(ENTRY.key)).text();
      if (key === "location") found.add(await (await entry.first(ENTRY.value)).text());
    }
    return;
  }
  for await (const [number, inner] of message.fields()) {
    if (number in NESTING[kind]) await findLocations(inner, NESTING[kind][number], found);
  }
}

/**
 * The inputs that have no default, as {name, isTensor, shape}. A shape is null if the rank is
 * unknown, and otherwise a list of numbers, names and nulls.
 */
async function readInputs(graph) {
  const defaults = new Set();
  for (const tensor of await graph.all(GRAPH.initializer)) {
    defaults.add(await (await tensor.first(TENSOR.name))?.text());
  }
  const inputs = [];
  for (const info of await graph.all(GRAPH.input)) inputs.push(await readInput(info));
  return inputs.filter((input) => !defaults.has(input.name));
}

async function readInput(info) {
  const name = await (await info.first(VALUE_INFO.name)).text();
  const tensor = await (await info.first(VALUE_INFO.type))?.first(TYPE.tensor);
  const dimensions = await (await tensor?.first(TENSOR_TYPE.shape))?.all(SHAPE.dim);
  const shape = dimensions ? await Promise.all(dimensions.map(readDimension)) : null;
  return { name, isTensor: Boolean(tensor), shape };
}

async function readDimension(dimension) {
  const value = await dimension.first(DIMENSION.value);
  if (value !== undefined) return value < 2 ** 63 ? value : null; // above that, it is negative
  const name = (await (await dimension.first(DIMENSION.param))?.text()) ?? "";
  return ANONYMOUS.test(name) ? null : name;
}

/** A range of the file that holds a protobuf message or a string. */
class Message {
  constructor(reader, start, end) {
    Object.assign(this, { reader, start, end });
  }

  async text() {
    return new TextDecoder().decode(await this.reader.bytes(this.start, this.end));
  }

  async first(number) {
    for await (const [field, value] of this.fields()) if (field === number) return value;
  }

  async all(number) {
    const values = [];
    for await (const [field, value] of this.fields()) if (field === number) values.push(value);
    return values;
  }

  /** Each field's number, and its value as a number or a Message. */
  async *fields() {
    for (let position = this.start; position < this.end;) {
      const header = await this.reader.bytes(position, position + LONGEST_HEADER);
      const [tag, afterTag] = varint(header, 0);
      const kind = tag % 8;
      const isFixed = kind === FIXED_32 || kind === FIXED_64;
      const [value, afterValue] = isFixed ? [0, afterTag] : varint(header, afterTag);
      const length = { [VARINT]: 0, [FIXED_64]: 8, [DELIMITED]: value, [FIXED_32]: 4 }[kind];
      const start = position + afterValue;
      position = start + length;
      if (tag < 8 || !(position <= this.end)) throw new Error("this is not a protobuf message");
      yield [tag >>> 3, kind === DELIMITED ? new Message(this.reader, start, position) : value];
    }
  }
}

function varint(bytes, start) {
  let value = 0;
  for (let index = start; index < bytes.length; index++) {
    value += (bytes[index] & 0x7f) * 128 ** (index - start);
    if (bytes[index] < 0x80) return [value, index + 1];
  }
  throw new Error("a number does not end");
}

/** Reads ahead, since each read of a file is slow and most fields are small. */
class Reader {
  #file;
  #window = { start: 0, bytes: new Uint8Array() };

  constructor(file) {
    this.#file = file;
  }

  async bytes(start, wantedEnd) {
    const end = Math.min(wantedEnd, this.#file.size);
    let window = this.#window;
    if (start < window.start || end > window.start + window.bytes.length) {
      const slice = this.#file.slice(start, Math.max(end, start + WINDOW_BYTES));
      window = this.#window = { start, bytes: new Uint8Array(await slice.arrayBuffer()) };
    }
    return window.bytes.subarray(start - window.start, end - window.start);
  }
}
