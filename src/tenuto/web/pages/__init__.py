"""A module for each part of the UI. A page is a function from a `Visit` to a response."""
