"""Print a live run's cells, using only pyzmq and msgpack.

python examples/subscriber.py [ENDPOINT]
"""

import sys

import msgpack
import zmq

with zmq.Context() as context, context.socket(zmq.SUB) as socket:
    socket.subscribe("tracks")
    socket.subscribe("event")
    socket.connect(sys.argv[1] if len(sys.argv) > 1 else "tcp://127.0.0.1:5555")
    while True:
        topic, body = socket.recv_multipart()
        message = msgpack.unpackb(body)
        if topic == b"tracks":
            rapid_count = message["grade"].count("a")
            print(f"frame {message['frame']}: {len(message['id'])} cells, {rapid_count} rapid")
        elif message["kind"] == "stopped":
            break
