/**
 * Records the model calls and tool calls of Vercel's AI SDK. It imports nothing from that package.
 *
 *     await generateText(record({ model, tools, prompt }, recorder));
 */

import { errorType } from "./errors.js";
import type { EventFields } from "./fields.js";
import { isGenerator, type Recorder } from "./recorder.js";

const NO_SUCH_TOOL = "There is no such tool.";

type Count = number | { total?: number } | undefined;

/** A piece of a model's reply, whole or streamed. */
interface Part {
  type: string;
  delta?: string;
  toolCallId?: string;
  toolName?: string;
  input?: string;
  providerExecuted?: boolean;
  preliminary?: boolean;
  result?: unknown;
  isError?: boolean;
  error?: unknown;
  usage?: { inputTokens?: Count; outputTokens?: Count };
}

interface ModelRequest {
  prompt: unknown;
  tools?: { name: string }[];
}

interface Model {
  provider: string;
  modelId: string;
  doGenerate(request: ModelRequest): PromiseLike<{ content: Part[]; usage: Part["usage"] }>;
  doStream(request: ModelRequest): PromiseLike<{ stream: ReadableStream<Part> }>;
}

interface Tool {
  execute?(input: unknown, options?: { toolCallId?: string }): unknown;
}

interface Run {
  recorder: Recorder;
  session(): EventFields | undefined;
}

/** Returns the options with their `model` and `tools` recorded. Either may be left out. */
export function record<const O extends { model?: object; tools?: object; [other: string]: unknown }>(
  options: O,
  recorder: Recorder,
): O {
  // A stream may be read after its session has ended, as when it is handed to an HTTP response.
  const atStart = recorder.currentSession;
  const run = { recorder, session: () => recorder.currentSession ?? atStart };
  const { model, tools } = options;
  if (typeof model === "string") {
    throw new TypeError(`A model's name cannot be recorded. Write gateway("${model}"), or use its provider.`);
  }
  const recorded = Object.entries(tools ?? {}).map(([name, tool]) => [name, recordedTool(name, tool, run)]);
  return {
    ...options,
    ...(model && { model: recordedModel(model as Model, run) }),
    ...(tools && { tools: Object.fromEntries(recorded) }),
  };
}

/** A refusal is thrown, so the SDK gives its reason to the model whatever the tool's output should look like. */
function recordedTool(name: string, tool: Tool, { recorder, session }: Run): Tool {
  const { execute } = tool;
  if (!execute) return tool;
  return {
    ...tool,
    execute(input, options) {
      const fields = { ...session(), tool_call_id: options?.toolCallId };
      const start = () => execute.call(tool, input, options);
      if (isGenerator(execute))
        return recorder.stream(name, input, start as () => AsyncIterable<unknown>, fields);
      return recorder.call(
        name,
        input,
        async (call) => {
          const result = await lastOf(start());
          if ((result as Part | undefined)?.isError === true) call.fail(result); // as MCP tools say so
          return result;
        },
        fields,
      );
    },
  };
}

/** A plain function may return an iterable too. The SDK takes its last item as the result. */
async function lastOf(result: unknown): Promise<unknown> {
  if (!(Symbol.asyncIterator in Object(result))) return result;
  let last: unknown;
  for await (last of result as AsyncIterable<unknown>);
  return last;
}

function recordedModel(model: Model, run: Run): Model {
  const providerCalls = new Map<string | undefined, Part>();
  const own: Pick<Model, "doGenerate" | "doStream"> = {
    async doGenerate(request) {
      const call = new ModelCall(model, request, run, providerCalls);
      const result = await call.watch(() => model.doGenerate(request));
      for (const part of [...result.content, { type: "finish", usage: result.usage }]) call.take(part);
      return result;
    },
    async doStream(request) {
      const call = new ModelCall(model, request, run, providerCalls);
      const result = await call.watch(() => model.doStream(request));
      return { ...result, stream: watched(result.stream, call) };
    },
  };
  // The model itself is the receiver, as its getters may use private fields.
  return new Proxy(model, {
    get: (_, name) => (name === "doGenerate" || name === "doStream" ? own[name] : Reflect.get(model, name)),
  });
}

function watched(stream: ReadableStream<Part>, call: ModelCall): ReadableStream<Part> {
  const reader = stream.getReader();
  return new ReadableStream({
    async pull(controller) {
      const { done, value } = await call.watch(() => reader.read());
      if (done) {
        call.end("cut_short");
        controller.close();
      } else {
        call.take(value);
        controller.enqueue(value);
      }
    },
    cancel(reason) {
      call.end("abandoned");
      return reader.cancel(reason);
    },
  });
}

class ModelCall {
  readonly #started = performance.now();
  readonly #session: EventFields | undefined;
  readonly #reply: unknown[] = [];
  #text = "";
  #errorType?: string;
  #hasEnded = false;

  constructor(
    private readonly model: Model,
    private readonly request: ModelRequest,
    private readonly run: Run,
    private readonly providerCalls: Map<string | undefined, Part>,
  ) {
    this.#session = run.session();
  }

  async watch<T>(step: () => PromiseLike<T>): Promise<T> {
    try {
      return await step();
    } catch (error) {
      if ((error as Error | undefined)?.name !== "AbortError") this.take({ type: "error", error });
      this.end("abandoned");
      throw error;
    }
  }

  take(part: Part): void {
    const { recorder } = this.run;
    const { toolName = "", toolCallId } = part;
    const fields = { ...this.#session, tool_call_id: toolCallId };
    if (part.type === "text-delta") this.#text += part.delta;
    else if (part.type === "text" || part.type === "tool-call") this.#reply.push(part);
    else if (part.type === "error") this.#errorType = errorType(part.error);
    else if (part.type === "finish") this.end(undefined, part.usage);
    if (part.type === "tool-call" && part.providerExecuted) {
      this.providerCalls.set(toolCallId, part); // its result may come only in a later step
    } else if (part.type === "tool-call" && !this.request.tools?.some((tool) => tool.name === toolName)) {
      recorder.rejected(toolName || "-", parsed(part.input), NO_SUCH_TOOL, fields);
    } else if (part.type === "tool-result" && !part.preliminary) {
      const input = parsed(this.providerCalls.get(toolCallId)?.input);
      this.providerCalls.delete(toolCallId);
      recorder.reported(toolName, input, { result: part.result, failed: part.isError }, fields);
    }
  }

  end(early: "abandoned" | "cut_short" | undefined, usage?: Part["usage"]): void {
    if (this.#hasEnded) return;
    this.#hasEnded = true;
    const ended = this.#errorType ? "failed" : early;
    this.run.recorder.modelCall(this.model.modelId, {
      ...this.#session,
      provider: this.model.provider,
      tokens_in: total(usage?.inputTokens),
      tokens_out: total(usage?.outputTokens),
      duration_ms: performance.now() - this.#started,
      prompt: this.request.prompt,
      reply: this.#text ? [{ type: "text", text: this.#text }, ...this.#reply] : this.#reply,
      severity: ended && (ended === "failed" ? "error" : "warning"),
      attributes: { ...this.#session?.attributes, end_status: ended, error_type: this.#errorType },
    });
  }
}

function total(count: Count): number | undefined {
  const tokens = typeof count === "object" ? count?.total : count;
  return Number.isSafeInteger(tokens) ? tokens : undefined;
}

/** Models write arguments as JSON text. What is not valid is kept as it is. */
function parsed(input: string | undefined): unknown {
  try {
    return JSON.parse(input || "{}");
  } catch {
    return input;
  }
}
