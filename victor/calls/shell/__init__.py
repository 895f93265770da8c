"""Rules for shell commands, judged on a parse of the command line."""
