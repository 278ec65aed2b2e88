// Drives a server with piston-client. Usage: piston_client.mjs URL MODULE
import assert from "node:assert/strict";

const [server, module] = process.argv.slice(2);
assert.equal(new URL(server).hostname, "127.0.0.1");
const { piston } = await import(module);
// Without `server`, the client would turn to the public service.
const client = piston({ server });

const runtimes = await client.runtimes();
const node = runtimes.find(({ language }) => language === "javascript");
assert.equal(node.runtime, "node");

const result = await client.execute("javascript", "console.log(process.argv.slice(2).join('+'))");
assert.deepEqual([result.version, result.run.output, result.run.code], [node.version, "1+2+3\n", 0]);

const broken = await client.execute("c++", "int main( {");
assert.equal(broken.compile.code, 1);
assert.deepEqual(broken.run, broken.compile);
console.log("passed");
