// A worker in Node, with no packages. It speaks the protocol of docs/workers.md by itself.

import { createHash } from "node:crypto";
import { appendFileSync, readFileSync } from "node:fs";
import { createInterface } from "node:readline";

const send = (line) => appendFileSync(process.env.EVOLVE_OUTPUT, JSON.stringify(line) + "\n");

function loadPolicy(job) {
  const policy = {}, loaded = {};
  for (const surface of ["prompt", "tool_descriptions"]) {
    const bytes = readFileSync(job.overrides[`EVOLVE_${surface.toUpperCase()}_OVERRIDE`]);
    policy[surface] = JSON.parse(bytes);
    loaded[surface] = createHash("sha256").update(bytes).digest("hex");
  }
  return { policy, loaded };
}

async function rollout(policy, job) {
  const tools = ["track_order", "refund_order"].map((name) => {
    const { description = "", hints = [] } = policy.tool_descriptions[name] ?? {};
    const parameters = { type: "object", properties: { order: { type: "integer" } } };
    return {
      type: "function",
      function: { name, description: [description, ...hints].join("\n").trim(), parameters },
    };
  });
  const messages = [
    { role: "system", content: Object.values(policy.prompt).join("\n\n") },
    { role: "user", content: job.text },
  ];
  const response = await fetch(`${process.env.OPENAI_BASE_URL}/chat/completions`, {
    method: "POST",
    headers: {
      "Content-Type": "application/json",
      Authorization: `Bearer ${process.env.OPENAI_API_KEY}`,
    },
    body: JSON.stringify({ model: "llama3.2", messages, tools }),
    signal: AbortSignal.timeout(Math.ceil(job.timeout * 1000)),
  });
  const text = await response.text();
  // Some gateways report a failure with status 200. It must be a gap, and no wrong answer.
  const { message, finish_reason } = (response.ok && JSON.parse(text).choices?.[0]) || {};
  if (!message || finish_reason === "error") {
    const wait = response.headers.get("Retry-After");
    throw new Error(`HTTP ${response.status}: ${text}${wait ? ` (Retry-After: ${wait})` : ""}`);
  }
  const called = (message.tool_calls ?? []).map((call) => call.function.name).join();
  return { scores: { right_tool: Number(called === job.metadata.tool) }, note: `Called ${called}.` };
}

createInterface({ input: process.stdin }).on("line", async (line) => {
  const job = JSON.parse(line);
  try {
    const { policy, loaded } = loadPolicy(job);
    send({ id: job.id, loaded, ...(await rollout(policy, job)) });
  } catch (error) {
    send({ id: job.id, scores: null, note: [error, error.cause?.code ?? error.cause].join(" ") });
  }
});
send({ ready: true, slots: 64 });
