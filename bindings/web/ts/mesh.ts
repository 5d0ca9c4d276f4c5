import { AgentClient, type AgentOptions } from "./agent-client.js";
import { type Agent, handlerOf } from "./agent.js";
import { type CallOptions, itemsOf, later, run, runForJson } from "./core.js";
import * as core from "./core/meshling.js";
import { optionalText, text } from "./errors.js";
import { type Fetch, type RequestHandler, fetchOver, handlerOfRequests } from "./http.js";
import { abandonDownload, load } from "./load.js";
import { McpClient } from "./mcp-client.js";
import { type Tool, definitionsOf, handlerOfTools } from "./tools.js";
import type { Caller, JoinOptions, Labels, Listing, Narrowing, PeerOptions, ServeOptions, Status } from "./types.js";

const LONGEST_INTERVAL_MS = 2 ** 31 - 1;

/** A service that is being served. */
export interface Serving {
  /** Such as `a2a://helper`. */
  readonly service: string;
  /** The URL under which other members' HTTP clients reach it. */
  readonly url: string;
  /** Withdraws it, and waits for the work in progress. */
  close(): Promise<void>;
}

/** A member of an Agent Mesh. It stays on the mesh, and keeps a Node process running, until it is closed. */
export class Mesh {
  readonly #core: core.Mesh;
  readonly #keepAlive: ReturnType<typeof setInterval>;

  /** The name that other members call this one by. */
  readonly peerId: string;
  /** `fetch` for the URLs that {@link url} gives. It sends a request at most once, and follows no redirect. */
  readonly fetch: Fetch;

  private constructor(member: core.Mesh, keepAlive: ReturnType<typeof setInterval>) {
    this.#core = member;
    this.#keepAlive = keepAlive;
    this.peerId = member.peerId();
    this.fetch = fetchOver(member.http());
  }

  /** Resumes or enrolls, fetches the policy and the bans, and joins a router. */
  static async join(options: JoinOptions): Promise<Mesh> {
    const { signal, jwt, onPending, ...plain } = options;
    if (!plain.url) throw new TypeError("joining needs the control plane's url");
    const fetchJwt = typeof jwt === "function" ? () => jwt() : undefined;
    const observe = onPending && ((peerId: string) => later(() => onPending(peerId)));
    let member: core.Mesh | undefined;
    // Its callback also keeps the member from being collected.
    const keepAlive = setInterval(() => member, LONGEST_INTERVAL_MS);
    try {
      await run({ signal }, () => load());
      const settings = JSON.stringify({ ...plain, jwt: fetchJwt ? undefined : jwt });
      member = await run<core.Mesh>({ signal }, (cancel) => core.Mesh.join(settings, fetchJwt, observe, cancel));
      return new Mesh(member, keepAlive);
    } catch (error) {
      clearInterval(keepAlive);
      abandonDownload();
      throw error;
    }
  }

  /** The tools of a service such as `mcp://calc`, or just `calc`. When its provider goes, later calls move to another. */
  async mcp(service: string, options?: PeerOptions): Promise<McpClient> {
    return new McpClient(await run(options, (cancel) => this.#core.mcp(text(service, "a service"), peerOf(options), cancel)));
  }

  /** An agent by its name, such as `a2a://helper`, or the `a2a://agent` of a peer ID. */
  agent(agent: string, { peer, ...limits }: AgentOptions = {}): AgentClient {
    return new AgentClient(this.#core.agent(text(agent, "an agent"), peerOf({ peer }), JSON.stringify(limits)));
  }

  /** The URL for {@link fetch} of an `a2a`, `inference` or `egress` service, with no slash at its end. */
  url(service: string, options?: { peer?: string | undefined }): string {
    return core.Mesh.url(text(service, "a service"), peerOf(options));
  }

  /** Answers A2A requests for `a2a://<name>`. Others that know only this member's peer ID ask for the name `agent`. */
  acceptA2a(name: string, agent: Agent | RequestHandler, options?: ServeOptions): Promise<Serving> {
    if ("fetch" in agent) return serve(options, () => this.#core.acceptRequests(text(name, "a name"), handlerOfRequests(agent)));
    const { description = "", card = {}, taskBytes } = agent;
    const offer = () => this.#core.acceptAgent(text(name, "a name"), JSON.stringify({ description, card, taskBytes }), handlerOf(agent));
    return serve({ description, ...options }, offer);
  }

  /** Serves tools as `mcp://<name>`. */
  serveMcp(name: string, tools: Tool[], options?: ServeOptions): Promise<Serving> {
    return serve(options, () => this.#core.serveMcp(text(name, "a name"), definitionsOf(tools), handlerOfTools(tools)));
  }

  /** Serves an OpenAI-style API as `inference://<name>`. Its paths start with `/v1`. */
  serveInference(name: string, handler: RequestHandler, options?: ServeOptions): Promise<Serving> {
    return serve(options, () => this.#core.serveInference(text(name, "a name"), handlerOfRequests(handler)));
  }

  /** The peer IDs of up to 100 members that have announced a service, or any service of a type such as `mcp`. */
  discover(serviceOrType: string, options?: CallOptions): Promise<string[]> {
    return runForJson(options, (cancel) => this.#core.discover(text(serviceOrType, "a service"), cancel));
  }

  /** What other members have announced. */
  services(options?: PeerOptions): Promise<Listing[]> {
    return runForJson(options, (cancel) => this.#core.services(peerOf(options), cancel));
  }

  /** Whether this handle may call a target such as `mcp://kb/search`, and if not, which grant is missing. */
  explain(target: string, options?: PeerOptions): Promise<{ allowed: boolean; reason: string }> {
    return runForJson(options, (cancel) => this.#core.explain(text(target, "a target"), peerOf(options), cancel));
  }

  /** Exchanges credentials with a peer, and gives what its own attests. */
  authenticate(peer: string, options?: CallOptions): Promise<Caller> {
    return runForJson(options, (cancel) => this.#core.authenticate(text(peer, "a peer"), cancel));
  }

  /** A handle whose calls can do only what the rules allow. Its token is not renewed. */
  attenuate(narrowing: Narrowing): Mesh {
    return this.#handle(this.#core.attenuate(JSON.stringify(narrowing ?? null)));
  }

  /** A handle with the same rights, whose token cannot be narrowed any further. */
  seal(): Mesh {
    return this.#handle(this.#core.seal());
  }

  /** A handle whose calls show a token that was issued to this member, or narrowed from its own. */
  withToken(token: string): Mesh {
    return this.#handle(this.#core.withToken(text(token, "a token")));
  }

  /** A handle whose calls have the rights of the user whose JWT this is, and none of this member's. */
  async onBehalfOf(jwt: string, options?: CallOptions): Promise<Mesh> {
    return this.#handle(await run(options, (cancel) => this.#core.onBehalfOf(text(jwt, "a JWT"), cancel)));
  }

  /** A handle that calls only providers with these labels. */
  requiring(labels: Labels): Mesh {
    return this.#handle(this.#core.requiring(JSON.stringify(labels ?? null)));
  }

  /** A handle whose MCP clients each hold one session, for a server that keeps state in it. */
  stateful(): Mesh {
    return this.#handle(this.#core.stateful());
  }

  /** The token that this handle's calls show, in base64. */
  token(): string {
    return this.#core.token();
  }

  status(): Status {
    return JSON.parse(this.#core.status());
  }

  /** The status now and after each change, until the member has closed. A slow reader gets only the latest. */
  watch(options?: CallOptions): AsyncGenerator<Status, void, undefined> {
    return itemsOf(options, async () => this.#core.watch());
  }

  /** Pulls keys, bans, routers and policy now. A member also does so by itself. */
  sync(options?: CallOptions): Promise<{ keysChanged: boolean; refreshed: boolean; errors: string[] }> {
    return runForJson(options, (cancel) => this.#core.sync(cancel));
  }

  /**
   * Leaves the mesh and gives up the state. Its agents' tasks get 20 s to finish, and other requests
   * that it is answering 5 s. Then its own calls fail. Every handle is closed.
   */
  async close(): Promise<void> {
    await run(undefined, () => this.#core.close()).finally(() => clearInterval(this.#keepAlive));
  }

  #handle(member: core.Mesh): Mesh {
    return new Mesh(member, this.#keepAlive);
  }
}

function peerOf(options: PeerOptions | undefined): string | undefined {
  return optionalText(options?.peer, "a peer");
}

async function serve(options: ServeOptions | undefined, offer: () => core.Unserved): Promise<Serving> {
  const { signal, ...settings } = options ?? {};
  const serving = await run<core.Serving>({ signal }, (cancel) => offer().start(JSON.stringify(settings), cancel));
  return { service: serving.service(), url: serving.url(), close: () => run(undefined, () => serving.close()) };
}
