"""The gate through which all leaves a site, and the state that a real site keeps for it."""
