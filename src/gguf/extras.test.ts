import { expect, test } from "vitest";
import { describeProjector } from "./extras.ts";
import { projectorBeside } from "./parts.ts";

test("a projector is matched to a model by name, or by being the only pair in its folder", () => {
  const beside = (...others) => projectorBeside("d/gemma-Q4_K_M.gguf", ["d/gemma-Q4_K_M.gguf", ...others]);
  expect(beside("d/gemma-Q8_0.gguf", "d/mmproj-BF16.gguf", "d/mmproj-F16.gguf")).toBe("d/mmproj-F16.gguf");
  expect(beside("d/mmproj-model-f16.gguf")).toBe("d/mmproj-model-f16.gguf");
  expect(beside("d/gemma-UD-TQ1_0.gguf", "d/gemma.imatrix.gguf", "d/mmproj-F16.gguf")).toBe("d/mmproj-F16.gguf");
  expect(beside("d/qwen.gguf", "d/gemma.mmproj-Q8_0.gguf")).toBe("d/gemma.mmproj-Q8_0.gguf");
  expect(beside("d/qwen.gguf", "d/mmproj-F16.gguf")).toBeUndefined();
  expect(beside("d/mmproj-qwen-F16.gguf")).toBeUndefined();
});

test("a projector's stated width is believed only if its matrices have it", () => {
  const widthOf = (stated) => {
    const metadata = new Map([
      ["general.architecture", "clip"],
      ["clip.vision.projection_dim", stated],
    ]);
    const tensors = [{ name: "mm.0.weight", shape: [1024, 4096], bytes: 1 }];
    return describeProjector("p.gguf", [{ metadata, tensors, fileBytes: 1 }]).modelWidth;
  };
  expect([widthOf(4096), widthOf(768)]).toEqual([4096, 0]);
});
