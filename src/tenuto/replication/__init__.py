"""Replication between clusters. The unit is the workflow id, with all its runs.

The commit that changes one also logs it for each other cluster (`journal`). A `feed` streams the
commit's own rows there, and a replica that has the state before them writes them as they are
(`receiver`). Any other replica asks for what it lacks (`catch_up`), which also settles conflicts.
"""
