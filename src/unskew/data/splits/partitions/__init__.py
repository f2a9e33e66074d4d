"""Ways to partition a data set's rows among clients.

A partitioner returns a table of counts, with a row for each cell (such as a class) and a column for
each client. Rows are then handed out by that table, so each goes to exactly one client.
"""
