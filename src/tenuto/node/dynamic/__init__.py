"""Dynamic configuration: the sources of the limits that change while a server runs."""
