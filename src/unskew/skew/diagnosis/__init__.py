"""How sites differ, judged against random splitting. All of it comes through asks."""
