"""The method for those who do not want to choose one."""
