import { describe } from "vitest";
import { findCard } from "../support/card.ts";

export const card = await findCard();

export const describeOnCard = (subject, body) =>
  describe.skipIf(!card)(
    `${subject} on ${card?.name ?? "a real card (skipped: this machine has no NVIDIA GPU)"}`,
    body,
  );

/** Starts Berth on the card, with the models a and b. BERTH_LLAMA_CPP names a CUDA or Vulkan build, if PATH has none. */
export async function startOnCard(berth, flags = [], spec = {}) {
  const build = process.env.BERTH_LLAMA_CPP ? ["--llama-cpp", process.env.BERTH_LLAMA_CPP] : [];
  await berth.start([...build, ...flags], card.env);
  for (const [index, name] of ["a", "b"].entries()) {
    // In a hidden folder, a file gets no placement of its own.
    const source = berth.generate(`.own/${name}`, "small", index + 1, { largeVocabulary: true });
    await berth.place(name, { source, ...spec });
    await card.shareOf(berth, name);
  }
}
