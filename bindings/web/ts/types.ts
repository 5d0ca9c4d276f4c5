import type { CallOptions } from "./core.js";

export type Labels = Record<string, string>;

export interface JoinOptions extends CallOptions {
  /** The control plane's URL, or a `mesh://enroll` link, which has a token in it. */
  url: string;
  /** A bootstrap token. A saved credential wins over it. */
  token?: string | undefined;
  /** A JWT to enroll with, or a function that gives one, which each refresh asks again. */
  jwt?: string | (() => string | Promise<string>) | undefined;
  /**
   * Where the key and the credential are kept: the name of an IndexedDB database in a browser, and a
   * directory on Node. Without it, each start is a new member.
   */
  state?: string | undefined;
  /** Takes no reservation, so that nobody can call this member. In return, tabs may share its state. */
  callsOnly?: boolean | undefined;
  /** Called each time that an operator has yet to approve the enrollment. */
  onPending?: ((peerId: string) => void) | undefined;
  /** Labels for the control plane to attest. */
  labels?: Labels | undefined;
  /** A role other than `mesh:role:node`. */
  role?: string | undefined;
  /** Allows an `http://` control plane beyond loopback, where anyone on the path can pose as the mesh. */
  allowInsecure?: boolean | undefined;
  /** Refuses a control plane that no longer has any key that this member trusts. */
  pinKeys?: boolean | undefined;
  /** Labels that every provider must have. No call can waive them. */
  egressFloor?: Labels | undefined;
  /** How many routers to hold. The default is 2. */
  routerCount?: number | undefined;
  /** Holds only routers that have all of these labels. */
  routerSelector?: Labels | undefined;
  /** Prefers the routers that have most of these labels. */
  routerPreference?: Labels | undefined;
  /** Holds only these routers, each a peer ID or a multiaddr. */
  routers?: string[] | undefined;
  /** The largest MCP message, in bytes. The default is 8 MiB. */
  messageLimit?: number | undefined;
}

export interface PeerOptions extends CallOptions {
  /** One particular member, by its peer ID or a multiaddr. */
  peer?: string | undefined;
}

export interface ServeOptions extends CallOptions {
  /** Lets others find it by name. Otherwise it is reached by peer ID only. */
  announce?: boolean | undefined;
  /** What this member's catalog says of it. */
  description?: string | undefined;
}

/** What a peer's verified credential attests. */
export interface Caller {
  peerId: string;
  /** The user whom it stands for, if any. */
  principal: string | null;
  roles: string[];
  labels: Labels;
  /** In milliseconds, as by `Date.now()`. */
  expiresAt: number;
}

export interface Listing {
  service: string;
  description: string;
  peerId: string;
  labels: Labels;
}

/** A call must match one rule in full. A list that is left out limits nothing. */
export interface Rule {
  services: string[];
  tools?: string[];
  methods?: string[];
  paths?: string[];
}

export interface Narrowing {
  rules: Rule[];
  /** The task's name, for providers' logs. */
  name?: string;
  lifetimeMs?: number;
}

export interface Status {
  /** Whether it holds a router, and so can find and call others. */
  isConnected: boolean;
  /** Whether others can call it. */
  isReachable: boolean;
  isClosed: boolean;
  routers: { peerId: string; address: string }[];
  /** Why each router that it tried, and does not hold, last failed. */
  routerFailures: { peerId: string; error: string }[];
  banned: string[];
  announced: string[];
  /** In milliseconds, as by `Date.now()`. It is refreshed before then. */
  credentialExpiresAt: number;
  credentialLapsed: boolean;
  /** What went wrong in the last refresh or pull, which will be tried again. */
  controlPlaneErrors: string[];
}
