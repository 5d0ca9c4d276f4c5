// Prints what a page downloads for the package, in bytes: each of its scripts unminified, and its module.

import { readFileSync, readdirSync } from "node:fs";
import { brotliCompressSync, gzipSync } from "node:zlib";

const folder = "node_modules/meshling/dist";
const names = readdirSync(folder, { recursive: true, encoding: "utf8" }).filter((name) => /\.(js|wasm)$/.test(name));
const files = names.map((name) => readFileSync(`${folder}/${name}`));
const total = (/** @type {(file: Buffer) => Buffer} */ encode) => files.reduce((sum, file) => sum + encode(file).length, 0);

console.log(JSON.stringify({ plain: total((file) => file), gzip: total((file) => gzipSync(file, { level: 9 })), brotli: total(brotliCompressSync) }));
