"""What crosses a connection: messages, errors, gRPC over HTTP/2, and the link."""
