"""The canary: workflows that try each feature of a server, from outside it, and say how it went."""
