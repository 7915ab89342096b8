import type { FastifyInstance, FastifyReply, FastifyRequest } from "fastify";
import type { ModelPlacement } from "../../api/model-placement.ts";
import { namespaceOf } from "../../api/resource.ts";
import { INFERENCE_PATHS, type InferencePath } from "../../rpc/inference.ts";
import { abortOnAbandon } from "../../runtime/http.ts";
import type { Metrics } from "../../runtime/metrics.ts";
import { toRefusal } from "../errors.ts";
import { readWhole, throwIfRefused, wholeEvents } from "../services/answers.ts";
import type { Services } from "../services/services.ts";
import { EventStream } from "./event-stream.ts";
import { parseRequest } from "./request.ts";

export interface InferenceOptions {
  services: Services;
  metrics: Metrics;
  keepAliveMs: number;
}

type Post = FastifyRequest<{ Body: Buffer | undefined }>;

export function addInferenceRoutes(app: FastifyInstance, { services, metrics, keepAliveMs }: InferenceOptions): void {
  const requests = metrics.counter("requests_total", "Inference requests, by how they ended.", [
    "route",
    "model",
    "outcome",
  ]);
  const waits = metrics.seconds(
    "time_to_first_byte_seconds",
    "From a request until the engine responds, any swap included.",
    ["route", "model"],
  );

  async function answer(path: InferencePath, request: Post, reply: FastifyReply): Promise<void> {
    const startedAt = performance.now();
    // The label is set only for a model that exists, so that callers cannot make series at will.
    const labels = { route: path, model: "" };
    const { signal } = abortOnAbandon(reply.raw);
    let stream: EventStream | undefined;
    let outcome = "ok";
    try {
      const { model, outputTokens, stream: isStreamed } = parseRequest(path, request.body);
      if (isStreamed) stream = new EventStream(reply, keepAliveMs, signal);
      const question = {
        model,
        path,
        body: request.body ?? "",
        outputTokens,
        signal,
        onResolved: (key: string) => (labels.model = key),
      };
      const response = await services.inference.ask(request.caller, question);
      await throwIfRefused(response);
      waits.observe(labels, (performance.now() - startedAt) / 1000);
      if (stream) for await (const events of wholeEvents(response.body)) await stream.write(events);
      else await reply.type(response.contentType).send(await readWhole(response));
    } catch (error) {
      outcome = signal.aborted ? "cancelled" : toRefusal(error).code;
      if (signal.aborted) reply.hijack();
      else if (stream?.hasBegun) stream.fail(toRefusal(error));
      else throw error;
    } finally {
      stream?.close();
      requests.inc({ ...labels, outcome });
      const milliseconds = Math.round(performance.now() - startedAt);
      request.log.info({ ...labels, user: request.caller.user.username, outcome, milliseconds }, "inference");
    }
  }

  for (const path of Object.keys(INFERENCE_PATHS) as InferencePath[])
    app.post(path, (request: Post, reply) => answer(path, request, reply));

  app.get("/v1/models", async ({ caller }) => {
    const { directory } = services;
    const data = (await directory.list(caller, ["use"])).map((placement) =>
      describe(directory.nameFor(caller, placement), placement),
    );
    return { object: "list", data, has_more: false, first_id: data[0]?.id ?? null, last_id: data.at(-1)?.id ?? null };
  });

  app.get<{ Params: { "*": string } }>("/v1/models/*", async ({ caller, params }) => {
    const placement = await services.directory.find(caller, params["*"]);
    return describe(services.directory.nameFor(caller, placement), placement);
  });
}

/** OpenAI's fields, then Anthropic's, then Berth's own. */
function describe(id: string, placement: ModelPlacement): { id: string } & Record<string, unknown> {
  const { metadata, spec, status } = placement;
  return {
    id,
    object: "model",
    created: Date.parse(metadata.creationTimestamp) / 1000,
    owned_by: namespaceOf(placement),
    type: "model",
    display_name: id,
    created_at: metadata.creationTimestamp,
    aliases: spec.aliases ?? [],
    kind: status?.model?.kind ?? null,
    context_length: status?.model?.contextLength ?? null,
    phase: status?.phase ?? "Pending",
  };
}
