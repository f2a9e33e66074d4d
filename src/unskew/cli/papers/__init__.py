"""The command lines of four papers' own code, translated into the options of a run."""
