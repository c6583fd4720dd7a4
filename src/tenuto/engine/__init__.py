"""The shell around the core: it loads runs, commits their changes and keeps them moving."""
