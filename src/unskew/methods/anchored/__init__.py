"""FedAMD and its baselines, which correct a shared gradient estimate step by step."""
