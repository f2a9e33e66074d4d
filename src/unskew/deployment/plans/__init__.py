"""What a site is asked to approve: a plan, what it covers, and that in plain words."""
