"""The built-in architectures, and the wrapper that makes any module a pure function."""
