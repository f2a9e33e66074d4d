"""The process that coordinates real sites. It has no data."""
