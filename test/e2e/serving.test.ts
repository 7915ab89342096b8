import { defaultLlama } from "../support/programs.ts";
import { servingSuite } from "../support/serving-suite.ts";

servingSuite(defaultLlama);
