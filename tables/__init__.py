"""The live state of runs, in Faust tables with a changelog."""
