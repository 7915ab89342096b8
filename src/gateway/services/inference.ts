import type { Dispatcher } from "undici";
import { BerthError, messageOf, type ErrorCode } from "../../api/errors.ts";
import {
  homeKey,
  homesOf,
  nodesOf,
  type Home,
  type ModelKind,
  type ModelPlacement,
} from "../../api/model-placement.ts";
import { isObserved, refusalFor, whyNotReady } from "../../api/readiness.ts";
import { keyOf } from "../../api/resource.ts";
import type { WatchCache } from "../../kube/watch-cache.ts";
import {
  decodeError,
  ERROR_FIELD,
  HOME_HEADER,
  INFERENCE_PATHS,
  MODEL_HEADER,
  OUTPUT_HEADER,
  type InferencePath,
} from "../../rpc/inference.ts";
import type { Caller } from "../auth/authenticator.ts";
import type { Agents } from "./agents.ts";
import type { Directory } from "./directory.ts";
import { Router } from "./routing.ts";

export interface Question {
  model: string;
  path: InferencePath;
  body: Buffer | string;
  /** The most tokens that it can generate, if it sets a limit. */
  outputTokens: number | undefined;
  signal: AbortSignal;
  /** Called with `namespace/name` once the model is known. */
  onResolved?(model: string): void;
}

/** The engine's own response. Reading `body` fails with a `BerthError` if the answer is cut. */
export interface Answer {
  status: number;
  contentType: string;
  body: AsyncIterable<Buffer>;
}

/** How long a request waits for a model that is new, moving or downloading, or whose agent is restarting. */
const SETTLE_MS = 10_000;
/** How long after an edit its requests wait for the operator, which may be away. */
const EDIT_WAIT_MS = 2000;
const RETRY_MS = 250;
/** How long it waits for an agent that has said that it is stopping, as in an upgrade. */
const RESTART_MS = 300_000;
const PASSING: readonly ErrorCode[] = ["model_not_ready", "model_moved", "node_stopping", "node_unreachable"];

const ROUTE_OF: Record<ModelKind, string> = {
  Chat: "a chat model. Use /v1/chat/completions",
  Embedding: "an embedding model. Use /v1/embeddings",
  Rerank: "a reranking model. Use /v1/rerank",
};

const restartOf = (node: string): BerthError => new BerthError("node_stopping", `The agent of ${node} is restarting.`);

/** Sends each request from the watch cache straight to an agent. */
export class InferenceService {
  private readonly editedAt = new Map<string, number>();
  private readonly router = new Router();

  constructor(
    private readonly placements: WatchCache<ModelPlacement>,
    private readonly directory: Directory,
    private readonly agents: Agents,
  ) {
    placements.onChange((key, current, previous) => {
      if (previous && previous.metadata.uid !== current?.metadata.uid) this.router.forget(previous);
      if (!current || isObserved(current)) this.editedAt.delete(key);
      else if (current.metadata.generation !== previous?.metadata.generation) this.editedAt.set(key, performance.now());
    });
  }

  async ask(caller: Caller, question: Question): Promise<Answer> {
    let giveUpAt = performance.now() + SETTLE_MS;
    let movedFrom: string | undefined;
    let restartEndsAt: number | undefined;
    for (;;) {
      const placement = await this.directory.findUsable(caller, question.model);
      const key = keyOf(placement.metadata);
      question.onResolved?.(key);
      try {
        return await this.askAnyHome(placement, question);
      } catch (error) {
        const mayPass = error instanceof BerthError && PASSING.includes(error.code);
        if (mayPass && error.code === "node_stopping")
          giveUpAt = Math.min(performance.now() + SETTLE_MS, (restartEndsAt ??= performance.now() + RESTART_MS));
        // A request that had queued for long gets time for the new home at each move, which an agent may hear of first.
        const homes = homesOf(placement).map(homeKey).join();
        if (mayPass && error.code === "model_moved" && movedFrom !== homes)
          [movedFrom, giveUpAt] = [homes, performance.now() + SETTLE_MS];
        const hasTime =
          performance.now() < giveUpAt ||
          (mayPass && this.placements.get(key) !== placement && error.code === "model_moved");
        if (!mayPass || !hasTime || question.signal.aborted) throw error;
      }
      await this.placements.changes.until(() => this.placements.get(key) !== placement, RETRY_MS, question.signal);
    }
  }

  private async askAnyHome(placement: ModelPlacement, question: Question): Promise<Answer> {
    const key = keyOf(placement.metadata);
    const notReady = whyNotReady(placement);
    const homes = this.router.homesFor(placement, question);
    const isJustEdited = performance.now() - (this.editedAt.get(key) ?? -Infinity) < EDIT_WAIT_MS;
    // Otherwise the agent has the last word: status may be stale, and it knows better.
    if (notReady && (homes.length === 0 || isJustEdited || notReady.reason === "Suspended"))
      throw refusalFor(key, notReady);
    const kind = isObserved(placement) ? placement.status?.model?.kind : undefined;
    if (kind && kind !== INFERENCE_PATHS[question.path])
      throw new BerthError("invalid_request", `${key} is ${ROUTE_OF[kind]} with it, not ${question.path}.`);

    let refusal: unknown;
    for (const home of homes) {
      try {
        return await this.askHome(placement, home, question);
      } catch (error) {
        if (question.signal.aborted || (error instanceof BerthError && error.code === "queue_timeout")) throw error;
        refusal ??= error;
      }
    }
    throw refusal;
  }

  private async askHome(placement: ModelPlacement, home: Home, question: Question): Promise<Answer> {
    const { path, body, outputTokens, signal } = question;
    const headers = {
      [MODEL_HEADER]: placement.metadata.uid,
      [HOME_HEADER]: homeKey(home),
      [OUTPUT_HEADER]: outputTokens?.toString(),
    };
    const pool = this.agents.pool(home.head);
    const done = this.router.dispatch(placement, home);
    const response = await pool.request({ method: "POST", path, headers, body, signal }).catch((error: unknown) => {
      done(signal.aborted ? "cancelled" : "refused");
      if (this.agents.isRestarting(home.head)) throw restartOf(home.head);
      throw new BerthError("node_unreachable", `The agent of ${home.head} does not answer (${messageOf(error)}).`);
    });
    const refusal = response.headers[ERROR_FIELD];
    // A failure is also thrown to whoever reads the body.
    response.body
      .once("close", () => done(refusal === undefined ? "answered" : "refused"))
      .on("error", () => undefined);
    if (refusal === undefined) {
      return {
        status: response.statusCode,
        contentType: String(response.headers["content-type"]),
        body: readAnswer(response, home),
      };
    }
    await response.body.dump();
    const error = decodeError(String(refusal));
    const restarting =
      error.code === "node_unreachable" && nodesOf(home).find((node) => this.agents.isRestarting(node));
    throw restarting ? restartOf(restarting) : error;
  }
}

async function* readAnswer(response: Dispatcher.ResponseData, { head }: Home): AsyncIterable<Buffer> {
  try {
    yield* response.body as AsyncIterable<Buffer>;
  } catch (error) {
    throw new BerthError(
      "answer_cut",
      `The answer was cut: the connection to the agent of ${head} broke (${messageOf(error)}).`,
    );
  }
  const refusal = response.trailers[ERROR_FIELD];
  if (refusal !== undefined) throw decodeError(refusal);
}
