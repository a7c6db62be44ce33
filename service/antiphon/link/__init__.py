"""The ZeroMQ connection between a gateway and a worker: what both ends share."""
