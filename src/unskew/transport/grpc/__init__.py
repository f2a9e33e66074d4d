"""Bytes between a coordinator and real sites: certificates, and gRPC streams over mutual TLS."""
