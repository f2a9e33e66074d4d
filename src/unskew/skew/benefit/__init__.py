"""CE's measure: whose rows help a site, read from a hypernetwork over the sites' losses."""
