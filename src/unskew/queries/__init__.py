"""Everything that can be asked of a site, each declared with what it releases."""
