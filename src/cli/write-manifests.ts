import { writeFile } from "node:fs/promises";
import { generatedManifests } from "./manifests.ts";

for (const [path, text] of Object.entries(generatedManifests())) await writeFile(path, text);
