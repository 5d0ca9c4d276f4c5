// Preloaded into the conformance suite, whose mocks would listen on every interface.
const { Server } = require("node:net");

const listen = Server.prototype.listen;
/** @this {import("node:net").Server} @param {any[]} given */
Server.prototype.listen = function (...given) {
  const callbacks = given.filter((argument) => typeof argument === "function");
  // Naming a host the usual way would bind later, and the mocks read their port at once.
  const handle = /** @type {any} */ (require("node:net"))._createServerHandle("127.0.0.1", given[0], 4);
  return Reflect.apply(listen, this, [handle, ...callbacks]);
};
