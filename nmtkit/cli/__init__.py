"""The command line: flags in, library call, result out."""
