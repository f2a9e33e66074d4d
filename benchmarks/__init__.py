"""Speed measurements, and reproductions of published figures."""
