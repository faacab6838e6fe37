"""The commands that mend and reprocess."""

COMMANDS = ()
