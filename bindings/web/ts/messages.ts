// A2A's values, as version 1.0 spells them in JSON. An agent of 0.3 is translated.

/** It has one of `text`, `data`, `raw` and `url`. */
export interface Part {
  text?: string;
  data?: unknown;
  /** Bytes, in base64. */
  raw?: string;
  url?: string;
  mediaType?: string;
  filename?: string;
  metadata?: Record<string, unknown>;
}

/** A text, or several parts. */
export type Content = string | (string | Part)[];

export interface Message {
  parts: Part[];
  messageId?: string;
  role?: "ROLE_USER" | "ROLE_AGENT";
  contextId?: string | null;
  taskId?: string | null;
  metadata?: Record<string, unknown>;
  extensions?: string[];
  referenceTaskIds?: string[];
}

export interface Artifact {
  artifactId: string;
  name?: string;
  parts: Part[];
}

export interface TaskStatus {
  /** Such as `TASK_STATE_WORKING`. */
  state: string;
  message?: Message;
  timestamp?: string;
}

export interface Task {
  id: string;
  contextId: string;
  status: TaskStatus;
  artifacts?: Artifact[];
  history?: Message[];
  metadata?: Record<string, unknown>;
}

export type TaskState =
  | "submitted"
  | "working"
  | "input-required"
  | "auth-required"
  | "completed"
  | "canceled"
  | "failed"
  | "rejected"
  | "unknown";

/** @internal */
export function partOf(item: string | Part): Part {
  return typeof item === "string" ? { text: item } : item;
}

/** @internal */
export function partsOf(content: Content): Part[] {
  return [content].flat().map(partOf);
}
