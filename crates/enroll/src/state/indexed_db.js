// A state directory in a browser, laid out as by the Agent Mesh's JavaScript SDK: the database
// `agentmesh:DIR`, with one record of bytes for each file.

const VERSION = 1;
const RECORDS = "state";

/** Settles once the last lock that this page has let go is free. @type {Promise<unknown> | undefined} */
let releasing;

export function indexedDbStore() {
  return { create, read, replace, tryLock };
}

async function create() {
  if (!globalThis.navigator?.locks) {
    throw new Error("state needs Web Locks, which a page has only on HTTPS or on localhost");
  }
}

/** @param {string} path */
async function read(path) {
  const record = await transact(path, "readonly", (records, name) => records.get(name));
  if (record !== undefined && !(record instanceof Uint8Array)) {
    throw new Error("its record does not hold bytes");
  }
  return record;
}

/**
 * @param {string} path
 * @param {Uint8Array} contents
 */
function replace(path, contents) {
  return transact(path, "readwrite", (records, name) => records.put(contents, name));
}

/**
 * @param {string} path
 * @param {boolean} alone
 * @returns {Promise<(() => void) | undefined>}
 */
async function tryLock(path, alone) {
  await releasing;
  return new Promise((answer, fail) => {
    /** @param {Lock | null} lock It is held until the promise that this returns settles. */
    const hold = (lock) => {
      if (!lock) return answer(undefined);
      return new Promise((settle) => {
        answer(() => {
          releasing = held;
          settle(undefined);
        });
      });
    };
    const mode = alone ? "exclusive" : "shared";
    const held = navigator.locks.request(`agentmesh:${path}`, { mode, ifAvailable: true }, hold).catch(fail);
  });
}

/**
 * The database is opened each time, so that nothing stands in the way of deleting it.
 * @param {string} path
 * @param {IDBTransactionMode} mode
 * @param {(records: IDBObjectStore, name: string) => IDBRequest} ask
 * @returns {Promise<unknown>}
 */
async function transact(path, mode, ask) {
  const slash = path.lastIndexOf("/");
  if (slash < 0) throw new Error("a browser has no files");
  const database = await open(path.slice(0, slash));
  try {
    const transaction = database.transaction(RECORDS, mode, { durability: "strict" });
    const request = ask(transaction.objectStore(RECORDS), path.slice(slash + 1));
    return await new Promise((resolve, reject) => {
      transaction.oncomplete = () => resolve(request.result);
      transaction.onabort = () => reject(transaction.error ?? new Error("it was aborted"));
    });
  } finally {
    database.close();
  }
}

/**
 * @param {string} dir
 * @returns {Promise<IDBDatabase>}
 */
function open(dir) {
  return new Promise((resolve, reject) => {
    const opening = indexedDB.open(`agentmesh:${dir}`, VERSION);
    opening.onupgradeneeded = () => opening.result.createObjectStore(RECORDS);
    opening.onsuccess = () => resolve(opening.result);
    opening.onerror = () => reject(opening.error);
  });
}
