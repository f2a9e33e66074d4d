"""What `estimate` asks of the sites."""
