/** What an agent calls. */

import { AsyncLocalStorage } from "node:async_hooks";
import { randomUUID } from "node:crypto";
import { type Call, type Connection, MAX_RESULT_CHARS, OpenCall, screen } from "./call.js";
import { describe, errorType, RefusedError } from "./errors.js";
import {
  type CallFields,
  type Event,
  type EventFields,
  type ModelFields,
  merged,
  type SharedFields,
} from "./fields.js";
import { Gateway } from "./gateway.js";
import { shortened, toJson } from "./json.js";
import { Outbox } from "./outbox.js";

const MAX_PROMPT_BYTES = 1 << 20;
const MAX_SECONDS = 1800; // a gateway remembers a request for an hour

export interface RecorderOptions extends SharedFields {
  /** By default SEALTRAIL_URL, or else http://127.0.0.1:4318. */
  url?: string;
  /** By default SEALTRAIL_TOKEN. */
  token?: string;
  /** How long a call waits for the gateway's answer, with all its retries. By default 30. */
  timeoutSeconds?: number;
  /** How long any other event is retried before it counts as lost. By default 60. */
  retrySeconds?: number;
}

/** What a wrapped tool returns. `any` and `never` would pass for generators, so they are set apart first. */
type Recorded<T> = unknown extends T
  ? Promise<T>
  : [T] extends [never]
    ? Promise<string>
    : [T] extends [AsyncGenerator<infer Item> | Generator<infer Item>]
      ? AsyncGenerator<Item | string, void>
      : Promise<Awaited<T> | string>;

interface Session {
  recorder: Recorder;
  fields: EventFields;
  outer: Session | undefined;
}

const sessions = new AsyncLocalStorage<Session>();

/** Records one agent's events. Only a tool call's intent is waited for; the rest is sent in the background. */
export class Recorder {
  readonly #connection: Connection;
  readonly #fields: SharedFields;

  constructor(
    readonly agentId: string,
    options: RecorderOptions = {},
  ) {
    const { url, token, timeoutSeconds = 30, retrySeconds = 60, ...fields } = options;
    if (typeof agentId !== "string" || !agentId.trim())
      throw new TypeError("Give the recorder its agent's id.");
    if (![timeoutSeconds, retrySeconds].every((seconds) => seconds > 0 && seconds <= MAX_SECONDS)) {
      throw new RangeError(`timeoutSeconds and retrySeconds must be above 0, and at most ${MAX_SECONDS}.`);
    }
    const gateway = new Gateway(
      url || process.env.SEALTRAIL_URL || "http://127.0.0.1:4318",
      token || process.env.SEALTRAIL_TOKEN || "",
    );
    const outbox = new Outbox(gateway, agentId, retrySeconds * 1000);
    this.#connection = { gateway, outbox, timeoutMs: timeoutSeconds * 1000 };
    this.#fields = fields;
  }

  /** The id and fields of this recorder's open session, if it has one. */
  get currentSession(): Readonly<EventFields> | undefined {
    let session = sessions.getStore();
    while (session && session.recorder !== this) session = session.outer;
    return session?.fields;
  }

  /**
   * Puts all that `work` does in one session, also after `await`, and records its start and end.
   * A session that starts inside another agent's has that one as its parent.
   */
  session<T>(work: () => T, fields?: SharedFields): Promise<Awaited<T>>;
  session<T>(sessionId: string, work: () => T, fields?: SharedFields): Promise<Awaited<T>>;
  async session<T>(...given: unknown[]): Promise<Awaited<T>> {
    const named = typeof given[0] === "function" ? [undefined, ...given] : given;
    const [sessionId, work, own] = named as [string | undefined, () => T, SharedFields?];
    const outer = sessions.getStore();
    const parent = own?.parent_agent_id ? {} : this.#parentIn(outer);
    const fields = merged(parent, own, { session_id: sessionId || randomUUID() });
    const started = performance.now();
    let outcome = "success";
    return await sessions.run({ recorder: this, fields, outer }, async (): Promise<Awaited<T>> => {
      this.#record("session_start");
      try {
        return await work();
      } catch (error) {
        outcome = `failure: ${errorType(error)}`;
        throw error;
      } finally {
        this.#record("session_end", { outcome, duration_ms: performance.now() - started });
      }
    });
  }

  /**
   * Wraps a function, which then runs only once its intent is recorded. If the call is refused, the reason
   * is its result. Give the function one object, since the guard needs the arguments' names.
   */
  tool<A extends unknown[], T>(
    name: string,
    tool: (...args: A) => T,
    fields?: CallFields,
  ): (...args: A) => Recorded<T>;
  tool(name: string, tool: (...args: unknown[]) => unknown, fields?: CallFields): unknown {
    if (typeof name !== "string" || typeof tool !== "function") {
      throw new TypeError('Write recorder.tool("name", async ({ ... }) => ...).');
    }
    const recorder = this;
    if (isGenerator(tool)) {
      return async function* (this: unknown, ...args: unknown[]) {
        try {
          yield* recorder.stream(
            name,
            named(args),
            () => tool.apply(this, args) as Iterable<unknown>,
            fields,
          );
        } catch (error) {
          yield reasonOf(error);
        }
      };
    }
    return function (this: unknown, ...args: unknown[]) {
      return recorder.call(name, named(args), () => tool.apply(this, args), fields).catch(reasonOf);
    };
  }

  /** Records one call. `tool` runs only once its intent is recorded. A refusal throws RefusedError. */
  async call<T>(
    name: string,
    args: unknown,
    tool: (call: Call) => T,
    fields?: CallFields,
  ): Promise<Awaited<T>> {
    const call = await OpenCall.begin(this.#connection, this.#event(fields, { tool_name: name }), args);
    return call.run(() => tool(call));
  }

  /** As `call`, for a tool that yields. Its intent is recorded when the first item is asked for. */
  async *stream<T>(
    name: string,
    args: unknown,
    tool: (call: Call) => AsyncIterable<T> | Iterable<T>,
    fields?: CallFields,
  ): AsyncGenerator<T, void> {
    const call = await OpenCall.begin(this.#connection, this.#event(fields, { tool_name: name }), args);
    yield* call.stream(() => tool(call));
  }

  /** Records a call that your own code refused before it ran. */
  rejected(name: string, args: unknown, reason: string, fields?: CallFields): void {
    const call = { tool_name: name, arguments: args, execution_status: "rejected", rejection_reason: reason };
    this.#record("tool_call", { severity: "warning" }, fields, call);
  }

  /** Records a call that has run already, as one that the model's provider ran. */
  reported(
    name: string,
    args: unknown,
    ending: { result: unknown; failed?: boolean },
    fields?: CallFields,
  ): void {
    this.#record("tool_call", fields, {
      tool_name: name,
      arguments: args,
      captured: "afterwards",
      execution_status: ending.failed ? "failure" : "success",
      result_summary: shortened(ending.result, MAX_RESULT_CHARS),
    });
  }

  /** Records a request to a model. Its tokens and cost count against the session's limits. */
  modelCall(model: string, fields: ModelFields = {}): void {
    const { prompt, reply, ...rest } = fields;
    this.#record("model_call", rest, { model }, sized("prompt", prompt), sized("reply", reply));
  }

  decision(choice: string, fields?: EventFields & { inputs?: unknown; reason?: string }): void {
    this.#record("decision", fields, { choice });
  }

  error(error: unknown, fields?: EventFields): void {
    this.#record("error", { severity: "error" }, fields, {
      error_type: errorType(error),
      message: describe(error),
    });
  }

  log(message: string, fields?: EventFields): void {
    this.#record("log", fields, { message });
  }

  /** What the model may see of a user's input. Throws RefusedError if the role's screen blocks it. */
  screenInput<T>(text: T): Promise<T> {
    return screen(this.#connection, "input", text, this.#event());
  }

  /** Returns the model's answer. Throws RefusedError if the role's screen blocks it. */
  screenAnswer<T>(text: T): Promise<T> {
    return screen(this.#connection, "answers", text, this.#event());
  }

  /** Waits for all recorded so far. Throws UnavailableError if any is late, or was lost since last time. */
  flush(): Promise<void> {
    return this.#connection.outbox.flush(performance.now() + this.#connection.timeoutMs);
  }

  #parentIn(outer: Session | undefined): SharedFields {
    if (!outer) return {};
    const { session_id, parent_agent_id, parent_session_id } = outer.fields;
    if (outer.recorder.agentId === this.agentId) return { parent_agent_id, parent_session_id };
    return { parent_agent_id: outer.recorder.agentId, parent_session_id: session_id };
  }

  #record(kind: string, ...layers: (object | undefined)[]): void {
    this.#connection.outbox.add(this.#event(...layers, { kind }));
  }

  #event(...layers: (object | undefined)[]): Event {
    return merged(this.#fields, this.currentSession, ...layers, { agent_id: this.agentId });
  }
}

export function isGenerator(tool: unknown): boolean {
  return Object.prototype.toString.call(tool).endsWith("GeneratorFunction]");
}

/** JavaScript keeps no names of parameters. The guard refuses a list, as it cannot say which is which. */
function named(args: unknown[]): unknown {
  const isOneObject = args.length === 1 && typeof args[0] === "object" && args[0] && !Array.isArray(args[0]);
  return isOneObject ? args[0] : args.some((one) => one !== undefined) ? args : {};
}

function reasonOf(error: unknown): string {
  if (error instanceof RefusedError) return error.message;
  throw error;
}

/** A text that is too large to send leaves only its size. */
function sized(name: string, value: unknown): Event {
  const bytes =
    value === undefined ? 0 : Buffer.byteLength(typeof value === "string" ? value : toJson(value));
  return bytes > MAX_PROMPT_BYTES ? { [`${name}_bytes`]: bytes } : { [name]: value };
}
