"""Ways to deal a data set's rows to clients.

A dealer returns a table of counts, with a row for each cell (such as a class) and a column for
each client. Rows are then handed out by that table, so each goes to exactly one client.
"""
