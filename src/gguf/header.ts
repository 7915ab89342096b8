import { ModelProblem } from "../api/readiness.ts";
import { formatBytes, MiB, sum } from "../api/units.ts";
import { Cursor, OutOfBytes } from "./cursor.ts";
import { TENSOR_TYPES, type TensorType } from "./types.ts";

/** The largest vocabularies in use take about 15 MiB. */
export const MAX_HEADER_BYTES = 64 * MiB;
const FIRST_READ_BYTES = MiB;
const MAX_ENTRIES = 65_536;
/** Per-layer arrays are kept. Longer ones are the tokenizer's, of which only the length matters. */
const MAX_KEPT_ITEMS = 1024;
const [STRING, ARRAY] = [8, 9];

export type Value = number | string | number[] | { count: number };

export interface Tensor {
  name: string;
  shape: number[];
  type: TensorType;
  elements: number;
  bytes: number;
}

export interface Header {
  metadata: Map<string, Value>;
  tensors: Tensor[];
  headerBytes: number;
  fileBytes: number;
}

/** A file, here or far away, of which only the start is wanted. */
export interface FileStart {
  name: string;
  bytes: number;
  read(length: number): Promise<Buffer>;
}

const SCALARS: Record<number, [bytes: number, read: (data: Buffer, at: number) => number]> = {
  0: [1, (data, at) => data.readUInt8(at)],
  1: [1, (data, at) => data.readInt8(at)],
  2: [2, (data, at) => data.readUInt16LE(at)],
  3: [2, (data, at) => data.readInt16LE(at)],
  4: [4, (data, at) => data.readUInt32LE(at)],
  5: [4, (data, at) => data.readInt32LE(at)],
  6: [4, (data, at) => data.readFloatLE(at)],
  7: [1, (data, at) => data.readUInt8(at)],
  10: [8, (data, at) => Number(data.readBigUInt64LE(at))],
  11: [8, (data, at) => Number(data.readBigInt64LE(at))],
  12: [8, (data, at) => data.readDoubleLE(at)],
};

/** What is wrong with a file, worded to follow its name. */
class Defect extends Error {}

/** Reads and checks a GGUF header. Fails with a `ModelProblem` that names the file and its defect. */
export async function readHeader(file: FileStart): Promise<Header> {
  const refuse = (defect: string): ModelProblem => new ModelProblem("InvalidModel", `${file.name} ${defect}.`);
  if (file.bytes === 0) throw refuse("is empty");
  for (let length = FIRST_READ_BYTES; ;) {
    const data = await file.read(Math.min(length, file.bytes));
    try {
      return parseHeader(new Cursor(data), file.bytes);
    } catch (error) {
      if (error instanceof Defect) throw refuse(error.message);
      if (!(error instanceof OutOfBytes)) throw error;
      if (error.neededBytes > MAX_HEADER_BYTES) {
        throw refuse(`is damaged: its header claims more than the limit of ${formatBytes(MAX_HEADER_BYTES)}`);
      }
      if (error.neededBytes > file.bytes || data.length < length) {
        throw refuse(`is truncated: it ends inside its header, after ${formatBytes(file.bytes)}`);
      }
      length = Math.min(Math.max(length * 4, error.neededBytes), MAX_HEADER_BYTES);
    }
  }
}

/** The parts of one model, which together may have no more than one file may. */
export async function readHeaders(parts: readonly FileStart[]): Promise<Header[]> {
  const headers: Header[] = [];
  for (const part of parts) {
    headers.push(await readHeader(part));
    const entries = sum(headers, ({ tensors, metadata }) => tensors.length + metadata.size);
    if (entries > 2 * MAX_ENTRIES || sum(headers, ({ headerBytes }) => headerBytes) > MAX_HEADER_BYTES) {
      const limits = `${formatBytes(MAX_HEADER_BYTES)} and ${2 * MAX_ENTRIES} entries`;
      throw new ModelProblem("InvalidModel", `${part.name} takes its model's headers past their limit of ${limits}.`);
    }
  }
  return headers;
}

function parseHeader(cursor: Cursor, fileBytes: number): Header {
  checkFormat(cursor);
  const [tensorCount, keyCount] = [cursor.u64(), cursor.u64()];
  if (Math.max(tensorCount, keyCount) > MAX_ENTRIES) {
    throw new Defect(`is damaged: it claims ${tensorCount} tensors and ${keyCount} keys; the limit is ${MAX_ENTRIES}`);
  }
  const metadata = new Map(Array.from({ length: keyCount }, () => [cursor.string(), readValue(cursor)] as const));
  const records = Array.from({ length: tensorCount }, () => ({ tensor: readTensor(cursor), offset: cursor.u64() }));

  const alignment = metadata.get("general.alignment") ?? 32;
  if (typeof alignment !== "number" || !(alignment >= 1)) throw new Defect("is damaged: its alignment is invalid");
  const dataStart = Math.ceil(cursor.position / alignment) * alignment;
  const end = records.reduce((last, { tensor, offset }) => Math.max(last, dataStart + offset + tensor.bytes), 0);
  if (end > fileBytes) {
    throw new Defect(`is truncated: its tensors need ${end} bytes, and it has ${fileBytes}. Fetch it again`);
  }
  return { metadata, tensors: records.map(({ tensor }) => tensor), headerBytes: cursor.position, fileBytes };
}

function checkFormat(cursor: Cursor): void {
  const start = cursor.data.toString("latin1", 0, 256);
  if (!start.startsWith("GGUF")) throw new Defect(`is not a GGUF file${guessFormat(start)}`);
  cursor.take(4);
  const version = cursor.u32();
  if (version !== 2 && version !== 3) {
    throw new Defect(`has GGUF version ${version}, and only little-endian versions 2 and 3 can be loaded`);
  }
}

function guessFormat(start: string): string {
  if (/<(!doctype|html|\?xml)/i.test(start)) return ": it is a web page, such as a login or error page";
  if (start.startsWith("version https://git-lfs")) return ": it is a Git LFS pointer. Run `git lfs pull`";
  if (start.startsWith('{"', 8)) return ": it is a safetensors file, which must be converted first";
  if (start.startsWith("PK")) return ": it is a zip archive or PyTorch checkpoint";
  return "";
}

function readValue(cursor: Cursor): Value {
  const type = cursor.u32();
  if (type === STRING) return cursor.string();
  if (type !== ARRAY) return readScalar(cursor, type);

  const [itemType, count] = [cursor.u32(), cursor.u64()];
  if (itemType === STRING) {
    cursor.expect(count * 8);
    for (let item = 0; item < count; item++) cursor.take(cursor.u64());
  } else if (count <= MAX_KEPT_ITEMS) {
    return Array.from({ length: count }, () => readScalar(cursor, itemType));
  } else {
    cursor.take(count * scalarType(itemType)[0]);
  }
  return { count };
}

function scalarType(type: number): (typeof SCALARS)[number] {
  const scalar = SCALARS[type];
  if (!scalar) throw new Defect(`is damaged: its header has a value of the unknown type ${type}`);
  return scalar;
}

function readScalar(cursor: Cursor, type: number): number {
  const [bytes, read] = scalarType(type);
  return read(cursor.data, cursor.take(bytes));
}

function readTensor(cursor: Cursor): Tensor {
  const [name, rank] = [cursor.string().slice(0, 128), cursor.u32()];
  if (rank > 4) throw new Defect(`is damaged: the tensor ${name} has ${rank} dimensions`);
  const shape = Array.from({ length: rank }, () => cursor.u64());
  const typeId = cursor.u32();
  const type = TENSOR_TYPES.get(typeId);
  if (!type) throw new Defect(`stores the tensor ${name} as type ${typeId}, which Berth does not know`);
  const elements = shape.reduce((product, size) => product * size, 1);
  return { name, shape, type, elements, bytes: Math.ceil(elements / type.blockElements) * type.blockBytes };
}
