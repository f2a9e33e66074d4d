"""The certificates and keys by which a study's parties know each other."""
