import { groupBy } from "../api/collections.ts";
import { ModelProblem } from "../api/readiness.ts";
import { sum } from "../api/units.ts";
import type { Header } from "./header.ts";
import { blockOf, bytesOf, MAX_LAYERS, numberAt, type Shape } from "./shape.ts";

/** A vision or audio encoder. */
export interface Projector {
  fileBytes: number;
  weightsBytes: number;
  /** The width of the language model that it is for. 0 if it does not say. */
  modelWidth: number;
  /** The dimensions of the tensors after its encoder, of which its model's width is one. */
  outputWidths: number[];
  /** The most patches that it encodes at once. */
  patches: number;
  width: number;
  feedForwardWidth: number;
}

export interface Adapter {
  fileBytes: number;
  family: string;
  /** By block, and then the rest. */
  layerBytes: number[];
  otherBytes: number;
}

/** A model with every file that is loaded beside it. */
export interface Anatomy {
  model: Shape;
  projector?: Projector;
  draft?: Shape;
  adapters: Adapter[];
}

/** These scale each image, or each tile of it, to the size in their header. Others take it as it comes, up to a limit. */
const FIXED_SIZE = /^(gemma3|idefics3|internvl|llama4|mlp)$/;

const fileBytesOf = (parts: readonly { fileBytes: number }[]): number => sum(parts, ({ fileBytes }) => fileBytes);

export const anatomyBytes = ({ model, projector, draft, adapters }: Anatomy): number =>
  fileBytesOf([model, projector ?? [], draft ?? [], adapters].flat());

export function describeProjector(name: string, parts: readonly Header[]): Projector {
  const metadata = parts[0]?.metadata;
  if (metadata?.get("general.architecture") !== "clip")
    throw new ModelProblem("InvalidModel", `${name} is not a projector. Those are usually named mmproj-*.gguf.`);
  const most = (key: string): number =>
    Math.max(...["vision", "audio"].map((sense) => numberAt(metadata.get(`clip.${sense}.${key}`), 0) ?? 0));
  const type =
    [metadata.get("clip.projector_type"), metadata.get("clip.vision.projector_type")].find(
      (name) => typeof name === "string",
    ) ?? "";
  const tensors = parts.flatMap((part) => part.tensors);
  // In LLaVA's files, this key is about the encoder as it was trained, and no matrix has that width.
  const stated = most("projection_dim");
  return {
    fileBytes: fileBytesOf(parts),
    weightsBytes: bytesOf(tensors),
    modelWidth: tensors.some((tensor) => tensor.name.startsWith("mm.") && tensor.shape.includes(stated)) ? stated : 0,
    outputWidths: [
      ...new Set(tensors.filter((tensor) => !/^[va]\./.test(tensor.name)).flatMap(({ shape }) => shape)),
    ].slice(0, 64),
    patches: Math.max(
      Math.ceil(most("image_size") / (most("patch_size") || 1)) ** 2,
      FIXED_SIZE.test(type) ? 0 : /^qwen/.test(type) ? 16_384 : 4096,
    ),
    width: most("embedding_length"),
    feedForwardWidth: most("feed_forward_length"),
  };
}

export function describeAdapter(name: string, parts: readonly Header[]): Adapter {
  const family = parts[0]?.metadata.get("general.architecture");
  if (parts[0]?.metadata.get("general.type") !== "adapter" || typeof family !== "string")
    throw new ModelProblem("InvalidModel", `${name} is not a LoRA adapter in GGUF form.`);
  const byBlock = groupBy(
    parts.flatMap(({ tensors }) => tensors),
    blockOf,
  );
  const blocks = Math.min(Math.max(-1, ...byBlock.keys()) + 1, MAX_LAYERS);
  return {
    fileBytes: fileBytesOf(parts),
    family: family.slice(0, 64),
    layerBytes: Array.from({ length: blocks }, (_, index) => bytesOf(byBlock.get(index))),
    otherBytes: bytesOf(byBlock.get(-1)),
  };
}

/** llama.cpp's limit on the difference between a draft's vocabulary and its model's. */
const MOST_VOCABULARY_DIFFERENCE = 128;

export const suitsModel = ({ modelWidth }: Projector, model: Shape): boolean =>
  model.kind === "Chat" && (modelWidth === 0 || modelWidth === model.width);

/** What the engine would refuse only after other models had made way. */
export function findMismatch({ model, projector, draft, adapters }: Anatomy): string | undefined {
  if (projector && !suitsModel(projector, model))
    return `The projector is for a chat model of width ${projector.modelWidth}, and this one has ${model.width}.`;
  const stranger = adapters.find(
    ({ family, layerBytes }) => family !== model.family || layerBytes.length > model.layers.length,
  );
  if (stranger)
    return `An adapter is for a ${stranger.family} model of ${stranger.layerBytes.length} layers, and this is a ${model.family} model of ${model.layers.length}.`;
  if (draft && (model.kind !== "Chat" || draft.kind !== "Chat")) return "A draft and its model must be chat models.";
  if (draft && Math.abs(draft.vocabulary - model.vocabulary) > MOST_VOCABULARY_DIFFERENCE)
    return `The draft has a vocabulary of ${draft.vocabulary} tokens, and the model one of ${model.vocabulary}. Choose a draft of the same family.`;
  return undefined;
}
