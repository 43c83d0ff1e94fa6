"""`doctor`: checks that try, on a real cluster, what the rest of flowstate assumes of one."""
