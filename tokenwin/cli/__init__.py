"""The `tokenwin` command: a file per sub-command, which parses, calls the library and prints."""
