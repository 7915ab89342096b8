import { z } from "zod";
import { API_KEYS, keySpecSchema } from "./api-key.ts";
import { GPU_NODES, nodeSpecSchema, nodeStatusSchema } from "./gpu-node.ts";
import { GPU_TASKS, taskSpecSchema, taskStatusSchema } from "./gpu-task.ts";
import { MODEL_PLACEMENTS, placementSpecSchema, placementStatusSchema } from "./model-placement.ts";
import { GROUP, VERSION, type Kind } from "./resource.ts";

interface Column {
  name: string;
  jsonPath: string;
  type: "string" | "integer" | "boolean" | "date";
  /** 1 shows the column only with `-o wide`. */
  priority?: 1;
}

interface Definition {
  kind: Kind<unknown>;
  scope: "Namespaced" | "Cluster";
  /** With one, it is also listed by `kubectl get berth`. */
  shortName?: string;
  description: string;
  spec: z.ZodType;
  status?: z.ZodType;
  columns: Column[];
}

export interface Crd {
  apiVersion: string;
  kind: string;
  metadata: { name: string };
  spec: object;
}

const ready = (field: string): string => `.status.conditions[?(@.type=="Ready")].${field}`;
const AGE: Column = { name: "Age", type: "date", jsonPath: ".metadata.creationTimestamp" };

const DEFINITIONS: Definition[] = [
  {
    kind: MODEL_PLACEMENTS,
    scope: "Namespaced",
    shortName: "mp",
    description: "A model that Berth serves, loading it on request.",
    spec: placementSpecSchema.describe("The model and how to run it."),
    status: placementStatusSchema,
    columns: [
      { name: "Phase", type: "string", jsonPath: ".status.phase" },
      { name: "Ready", type: "string", jsonPath: ready("status") },
      { name: "Residency", type: "string", jsonPath: ".spec.residency" },
      { name: "Node", type: "string", jsonPath: ".status.homes[0].head" },
      { name: "Memory", type: "string", jsonPath: ".status.size" },
      { name: "Context", type: "integer", jsonPath: ".status.model.contextLength", priority: 1 },
      { name: "Quant", type: "string", jsonPath: ".status.model.quantization", priority: 1 },
      { name: "Source", type: "string", jsonPath: ".spec.source", priority: 1 },
      AGE,
      { name: "Message", type: "string", jsonPath: ready("message") },
    ],
  },
  {
    kind: GPU_NODES,
    scope: "Cluster",
    shortName: "gn",
    description: "A machine whose agent runs models. It is created when its agent appears.",
    spec: nodeSpecSchema.describe("How Berth may use the machine.").meta({ default: {} }).optional(),
    status: nodeStatusSchema,
    columns: [
      { name: "Ready", type: "string", jsonPath: ready("status") },
      { name: "Cordoned", type: "boolean", jsonPath: ".spec.cordoned" },
      { name: "Devices", type: "string", jsonPath: ".status.summary.devices" },
      { name: "Memory", type: "string", jsonPath: ".status.summary.memory" },
      { name: "Resident", type: "string", jsonPath: ".status.summary.resident" },
      { name: "Engine", type: "string", jsonPath: ".status.engines[0].version", priority: 1 },
      AGE,
      { name: "Message", type: "string", jsonPath: ready("message"), priority: 1 },
    ],
  },
  {
    kind: GPU_TASKS,
    scope: "Namespaced",
    shortName: "gt",
    description: "Something done once to the models of its namespace. Deleting it cancels it.",
    spec: taskSpecSchema.describe("What to do."),
    status: taskStatusSchema,
    columns: [
      { name: "Action", type: "string", jsonPath: ".spec.action" },
      { name: "Model", type: "string", jsonPath: ".spec.model" },
      { name: "Phase", type: "string", jsonPath: ".status.phase" },
      AGE,
      { name: "Progress", type: "string", jsonPath: ".status.progress" },
    ],
  },
  {
    kind: API_KEYS,
    scope: "Cluster",
    description:
      "A key for the gateway. `berth keys create` makes one, and `berth keys list` shows the user that RBAC knows it as.",
    spec: keySpecSchema.describe("What the gateway needs to recognise the key, which is not itself stored."),
    columns: [
      { name: "Namespace", type: "string", jsonPath: ".spec.namespace" },
      { name: "Expires", type: "string", jsonPath: ".spec.expiresAt" },
      AGE,
    ],
  },
];

function toOpenApi(schema: z.ZodType): object {
  return z.toJSONSchema(schema, {
    target: "openapi-3.0",
    io: "input",
    override: ({ jsonSchema }) => {
      // Kubernetes spells this union with its own keyword, and needs no bounds that only JavaScript has.
      if (jsonSchema["x-kubernetes-int-or-string"]) delete jsonSchema.anyOf;
      if (jsonSchema.maximum === Number.MAX_SAFE_INTEGER) delete jsonSchema.maximum;
      if (jsonSchema.minimum === Number.MIN_SAFE_INTEGER) delete jsonSchema.minimum;
    },
  });
}

function toCrd({ kind: { kind, plural }, scope, shortName, description, spec, status, columns }: Definition): Crd {
  const root = z
    .object({ spec, ...(status && { status: status.describe("What the operator observed.").optional() }) })
    .describe(description);
  return {
    apiVersion: "apiextensions.k8s.io/v1",
    kind: "CustomResourceDefinition",
    metadata: { name: `${plural}.${GROUP}` },
    spec: {
      group: GROUP,
      scope,
      names: {
        kind,
        plural,
        singular: kind.toLowerCase(),
        ...(shortName && { shortNames: [shortName], categories: ["berth"] }),
      },
      versions: [
        {
          name: VERSION,
          served: true,
          storage: true,
          ...(status && { subresources: { status: {} } }),
          additionalPrinterColumns: columns,
          schema: { openAPIV3Schema: toOpenApi(root) },
        },
      ],
    },
  };
}

export const customResourceDefinitions = (): Crd[] => DEFINITIONS.map(toCrd);
