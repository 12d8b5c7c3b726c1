"""The explorer: one page that runs from a file, behind a local server or in a notebook."""
