// A state directory on Node, with the files and the locks of a native member.
// Node's modules are not imported, so that a bundler for the browser does not look for them.

/** Flags of `open` that take a lock without waiting, where the system has them. */
const BSD = { shared: 0x10 | 0x4, alone: 0x20 | 0x4 };
const WINDOWS_UNSHARED = 0x10000000;
const LOCK_IS_HELD = ["EAGAIN", "EBUSY"];

const files = () => process.getBuiltinModule("node:fs");

/** Gives nothing outside Node. */
export function directoryStore() {
  const isNode = globalThis.process?.getBuiltinModule !== undefined && !globalThis.indexedDB;
  return isNode ? { create, read, replace, tryLock } : undefined;
}

/** @param {string} dir */
async function create(dir) {
  await files().promises.mkdir(dir, { recursive: true, mode: 0o700 });
}

/**
 * @param {string} path
 * @param {number} limit
 */
async function read(path, limit) {
  const { buffer } = process.getBuiltinModule("node:stream/consumers");
  try {
    return await buffer(files().createReadStream(path, { end: limit - 1 }));
  } catch (error) {
    if (codeOf(error) !== "ENOENT") throw error;
    return undefined;
  }
}

/**
 * The caller holds the lock for writing, so no other has the same draft.
 * @param {string} path
 * @param {Uint8Array} contents
 */
async function replace(path, contents) {
  const { open, rename, rm, writeFile } = files().promises;
  const draft = `${path}.tmp`;
  await rm(draft, { force: true });
  await writeFile(draft, contents, { flag: "wx", mode: 0o600, flush: true });
  await rename(draft, path);
  if (process.platform !== "win32") {
    const dir = await open(process.getBuiltinModule("node:path").dirname(path));
    await dir.sync().finally(() => dir.close());
  }
}

/**
 * @param {string} path
 * @param {boolean} alone
 */
async function tryLock(path, alone) {
  const { closeSync, constants, openSync } = files();
  const isLinux = process.platform === "linux";
  const locking = process.platform === "win32" ? WINDOWS_UNSHARED : BSD[alone ? "alone" : "shared"];
  let file;
  try {
    file = openSync(path, constants.O_CREAT | constants.O_WRONLY | (isLinux ? 0 : locking), 0o600);
  } catch (error) {
    if (!LOCK_IS_HELD.includes(codeOf(error))) throw error;
    return undefined;
  }
  const release = () => closeSync(file);
  let isTaken = false;
  try {
    isTaken = !isLinux || (await flock(file, alone));
  } finally {
    if (!isTaken) release();
  }
  return isTaken ? release : undefined;
}

/**
 * Node cannot lock a file. But a lock belongs to the open file, so one that the `flock` command
 * takes lasts until we close it.
 * @param {number} file
 * @param {boolean} alone
 * @returns {Promise<boolean>}
 */
function flock(file, alone) {
  const { spawn } = process.getBuiltinModule("node:child_process");
  return new Promise((resolve, reject) => {
    spawn("flock", ["-n", alone ? "-x" : "-s", "3"], { stdio: ["ignore", "ignore", "ignore", file] })
      .on("error", (cause) => reject(new Error("it takes the flock command", { cause })))
      .on("exit", (status) => {
        if (status === 0 || status === 1) resolve(status === 0);
        else reject(new Error(`the flock command ended with ${status}`));
      });
  });
}

/** @param {unknown} error */
function codeOf(error) {
  return /** @type {NodeJS.ErrnoException} */ (error).code ?? "";
}
