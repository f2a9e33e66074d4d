"""What `describe` asks of the sites."""
