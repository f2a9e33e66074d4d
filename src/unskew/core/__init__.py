"""Trees, their codec, keyed random streams, storage and errors."""
