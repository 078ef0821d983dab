/** The guard or a stop order refused a call, or withheld a text. The message is for the model to read. */
export class RefusedError extends Error {
  override name = "RefusedError";

  constructor(
    message: string,
    readonly code: "refused" | "stopped" | "awaiting_approval" = "refused",
    readonly approvalId?: string,
  ) {
    super(message);
  }
}

/** The gateway did not acknowledge something in time. If that was an intent, its tool did not run. */
export class UnavailableError extends Error {
  override name = "UnavailableError";
}

/** The gateway turned a request away for good, as for a wrong token or field. */
export class RequestError extends Error {
  override name = "RequestError";

  constructor(
    message: string,
    readonly status: number,
  ) {
    super(message);
  }
}

export function describe(error: unknown): unknown {
  return error instanceof Error ? `${error.name}: ${error.message}` : error;
}

export function errorType(error: unknown): string {
  return error instanceof Error ? error.name : "error";
}

export function warn(message: string): void {
  process.emitWarning(message, "SealtrailWarning");
}
