"""The engine whose sites are other processes, and the half of it that runs at a site."""
