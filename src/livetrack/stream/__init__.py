"""The ZeroMQ interfaces of a live run: the result stream and the command socket."""
