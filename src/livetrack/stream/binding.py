"""Binding of server sockets."""

import errno

import zmq

from livetrack.errors import NetworkError


def bind_socket(socket: zmq.Socket[bytes], endpoint: str, operation: str, setting_name: str) -> str:
    """Bind a socket, and return its endpoint with the actual port.

    Args:
        socket: The socket. It is closed if binding fails.
        endpoint: TCP endpoint. Port 0 selects a free port.
        operation: Verb phrase for the error message, such as "serve the stream".
        setting_name: The setting that selects the endpoint, for the error message.

    Raises:
        NetworkError: The endpoint cannot be bound.
    """
    try:
        socket.bind(endpoint)
    except zmq.ZMQError as error:
        socket.close()
        is_in_use = error.errno in (errno.EADDRINUSE, zmq.EADDRINUSE)
        reason = "the port is in use" if is_in_use else zmq.strerror(error.errno or 0)
        raise NetworkError(
            f"Cannot {operation} at {endpoint}: {reason}. Stop the program that uses it, "
            f"or choose another port with {setting_name}."
        ) from error
    return socket.getsockopt_string(zmq.LAST_ENDPOINT)
