import { test } from "vitest";
import { debianLlama, debianLlamaMissing } from "../support/programs.ts";
import { servingSuite } from "../support/serving-suite.ts";

if (debianLlamaMissing) test.skip(`serving on Debian's build: ${debianLlamaMissing}`);
else servingSuite(debianLlama);
