import assert from "node:assert/strict";
import { test } from "node:test";
import { EventEmitter } from "node:events";
import { Kernel } from "../../tokenwin/views/explorer/static/kernel.js";

/** A widget whose kernel never answers a question, and lists its widgets once `list` is called. */
function connected(t) {
  t.mock.timers.enable({ apis: ["setTimeout"] });
  const [sent, channel] = [[], Object.assign(new EventEmitter(), { model_id: "shared" })];
  let list;
  const listed = new Promise((resolve) => (list = (comms) => resolve({ content: { comms } })));
  const model = {
    send: (message) => sent.push(message),
    widget_manager: { kernel: { requestCommInfo: () => listed } },
  };
  const answer = (i, more, ...buffers) => channel.emit("msg:custom", { id: sent[i].id, ...more }, buffers);
  return { kernel: new Kernel(model, channel), channel, answer, list };
}

test("answers find their questions in any order", async (t) => {
  const { kernel, answer } = connected(t);
  const [first, second] = [kernel.ask({}), kernel.ask({})];
  answer(1, {}, "bytes");
  answer(0, { error: "No such rollout" });
  await assert.rejects(first, /No such rollout/);
  assert.equal(await second, "bytes");
});

test("a restart fails the questions that wait, and all later ones", async (t) => {
  const { kernel, channel } = connected(t);
  const waiting = kernel.ask({});
  Object.assign(channel, { comm_live: false }).emit("comm_live_update");
  await assert.rejects(waiting, /restarted/);
  await assert.rejects(kernel.ask({}), /restarted/);
});

test("a slow kernel that still knows the widget is waited for", async (t) => {
  const { kernel, answer, list } = connected(t);
  const waiting = kernel.ask({});
  t.mock.timers.tick(3_600_000);
  list({ shared: {} });
  await new Promise(setImmediate);
  answer(0, {}, "late");
  assert.equal(await waiting, "late");
});

test("one that no longer knows it was restarted", async (t) => {
  const { kernel, list } = connected(t);
  const waiting = kernel.ask({});
  t.mock.timers.tick(2000);
  list({ other: {} });
  await assert.rejects(waiting, /restarted/);
});
