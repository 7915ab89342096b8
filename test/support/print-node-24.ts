import { join } from "node:path";
import { install } from "../../src/cli/up/toolbox.ts";

console.log(join(await install({ program: "node", spec: "nodejs=24" }, new AbortController().signal), "bin"));
