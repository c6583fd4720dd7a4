"""The server's own workflows, written with the SDK and run by workers inside the server.

They live in the built-in domains of `core.builtin`, which every server has without registering
them. A **crew** is one task list of such a domain, with the module that defines its workflows and
activities. To add one, list it in `crews.CREWS`, and give the module this function:

    def definitions(system: System) -> list[object]:
        return [sweep, Chores(system)]  # What `Worker` takes.

Activities that are methods can then use `system.engine`, its store, and `system.client(domain)`.
They run on the engine's event loop, so they must be async and leave it often. Workflows are started
as any others are, by any client or by an API handler.

A node imports a crew's module and starts its worker only when one of its own shards has a task for
that list, and keeps it until the node stops. So a server that uses none pays nothing, and in a
cluster any node may run any task: an activity cannot assume that a run's shard is on its node.
"""
