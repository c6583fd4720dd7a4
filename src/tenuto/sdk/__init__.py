"""The Python SDK: definitions, the client, the worker and the workflow runtime."""
