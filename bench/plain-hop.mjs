// The least that a hop in Node.js can do: `node plain-hop.mjs PORT NEXT_PORT`. A gateway and an agent are two of them.
import { createServer, request } from "node:http";

const [port, nextPort] = process.argv.slice(2).map(Number);

createServer((incoming, response) => {
  const { url: path, method, headers } = incoming;
  const outgoing = request({ host: "127.0.0.1", port: nextPort, path, method, headers }, (answer) =>
    answer.pipe(response.writeHead(answer.statusCode, { "content-type": answer.headers["content-type"] })),
  );
  incoming.pipe(outgoing.on("error", () => response.destroy()));
}).listen(port, "127.0.0.1");
