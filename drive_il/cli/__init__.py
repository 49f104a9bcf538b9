"""The `drive-il` command: argument parsing, dispatch and terminal output."""
