import { writeFile } from "node:fs/promises";
import { stringify } from "yaml";
import { customResourceDefinitions } from "../api/crds.ts";

const HEADER = "# Generated from src/api by `npm run generate`. Do not edit.\n";

for (const crd of customResourceDefinitions()) {
  const yaml = stringify(crd, { aliasDuplicateObjects: false, lineWidth: 120, version: "1.1" });
  await writeFile(`crds/${crd.metadata.name}.yaml`, HEADER + yaml);
}
