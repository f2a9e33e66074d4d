"""The three queries by which the sites agree on a schema, and the agreement itself."""
