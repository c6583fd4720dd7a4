"""The web UI: pages rendered on the server, by a client of the API that has only a `Channel`.

It shares the engine's event loop, so whatever a page reads is paged, cut or done in turns.
"""
