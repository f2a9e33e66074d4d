"""Messages as files, which people carry between the coordinator and the sites."""
