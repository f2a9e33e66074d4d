"""The options of every command. Importing them must not import torch, which would slow --help."""
