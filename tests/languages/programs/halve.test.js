const assert = require("node:assert");
const { describe, it } = require("node:test");
const halve = require("./halve.js");

describe("halve", () => {
  it("even", () => assert.strictEqual(halve(4), 2));
  it("odd", () => assert.strictEqual(halve(5), 2.5));
});
it("sign", { skip: "next week" }, () => {});
