"""Bytes between a coordinator and its sites: gRPC streams over mutual TLS, or sealed files."""
