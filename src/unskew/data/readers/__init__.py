"""From files, folders and objects to one data set."""
