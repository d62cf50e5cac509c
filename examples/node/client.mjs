// Subscribe to a live run, and send it a command: `npm ci`, then `node client.mjs ENDPOINT`.
import { readFile } from "node:fs/promises";
import { decode, encode } from "@msgpack/msgpack";
import { Request, Subscriber } from "zeromq";

const endpoint = process.argv[2] ?? "tcp://127.0.0.1:5555";

/** Return the next message of a topic. */
async function receiveMessage(topic) {
  const subscriber = new Subscriber({ receiveTimeout: 60_000, linger: 0 });
  try {
    subscriber.subscribe(topic);
    subscriber.connect(endpoint);
    const [, body] = await subscriber.receive();
    return decode(body);
  } finally {
    subscriber.close();
  }
}

/** Send a command to the run that a status message describes, and return its result. */
async function sendCommand(status, command) {
  const ticket = JSON.parse(await readFile(status.command_ticket, "utf8"));
  const socket = new Request({
    curvePublicKey: ticket.public_key,
    curveSecretKey: ticket.secret_key,
    curveServerKey: ticket.server_key,
    receiveTimeout: 60_000,
    linger: 0,
  });
  try {
    socket.connect(status.command_endpoint);
    await socket.send(encode(command));
    const reply = decode((await socket.receive())[0]);
    if (!reply.ok) throw new Error(reply.error);
    return reply.result;
  } finally {
    socket.close();
  }
}

const tracks = await receiveMessage("tracks");
console.log(`Frame ${tracks.frame} has ${tracks.id.length} cells.`);

const status = await receiveMessage("status");
await sendCommand(status, { command: "act", do: [{ action: "set_exposure", ms: 5 }] });
const { devices } = await sendCommand(status, { command: "status" });
console.log(`The exposure is ${devices.exposure_ms} ms.`);
