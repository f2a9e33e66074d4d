"""What a method sees: the server's view, a site's view, and the base class."""
