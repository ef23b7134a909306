// Drives `specjail mcp` with the official SDK's client, and prints what it saw as JSON.
// usage: node mcp_client.cjs SPECJAIL legacy|auto|REVISION
const { Client } = require("@modelcontextprotocol/client");
const { StdioClientTransport } = require("@modelcontextprotocol/client/stdio");

async function main(command, mode) {
  const seen = { errors: [], results: [], progress: [] };
  const client = new Client(
    { name: "test", version: "1" },
    { versionNegotiation: { mode: /^\d/.test(mode) ? { pin: mode } : mode } },
  );
  // An answer to a cancelled request would end up here.
  client.onerror = (error) => seen.errors.push(String(error));
  await client.connect(new StdioClientTransport({ command, args: ["mcp"], env: process.env }));
  seen.version = client.getNegotiatedProtocolVersion();
  // From this list on, the client checks each result against its tool's output schema.
  seen.tools = (await client.listTools()).tools;
  const call = async (name, given, options) =>
    seen.results.push([name, await client.callTool({ name, arguments: given }, options)]);

  await call("run", { command: "echo one | tee a" });
  await call("checkpoint", { name: "first" });
  await call("run", { command: "rm a; sleep 1000", timeout_ms: 50 });
  await call("rollback", { name: "first" });
  await call("race", { candidates: ["false", "echo two > b"], check: "test -e b" });
  await call("diff", {});
  await call("commit", { force: true });
  await call("commit", {});
  await call("run", { command: "touch c" });
  await call("discard", {});

  const stop = new AbortController();
  const onprogress = (progress) => {
    seen.progress.push(progress.message);
    if (progress.message === "begun") stop.abort();
  };
  const endless = { command: "echo $$ > /tmp/pid; echo begun; exec sleep 1000" };
  await call("run", endless, { signal: stop.signal, onprogress }).catch(() => {
    seen.cancelled = stop.signal.aborted;
  });
  await call("diff", {});
  await call("run", { command: "kill -0 $(cat /tmp/pid)" });
  await call("history", {});
  await call("history_diff", { id: seen.results.at(-1)[1].structuredContent.steps[0].id });
  await call("write_file", { path: "/tmp/number", content: "6" });
  await call("read_file", { path: "/tmp/number" });
  await call("run_code", { source: "int(open('/tmp/number').read()) * 7" });
  await client.close();
  console.log(JSON.stringify(seen));
}

main(...process.argv.slice(2));
