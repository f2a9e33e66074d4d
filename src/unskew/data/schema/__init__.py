"""One schema for all sites, agreed from summaries of their training rows."""
