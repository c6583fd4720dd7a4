"""The archive's places and formats. `docs/archival.md` describes them for other programs.

Everything in an archive is written whole and read back before it counts, and may be written again
with the same meaning. So any number of nodes or clusters can archive the same run at once.
"""
