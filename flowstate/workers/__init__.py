"""Running a task once for each part of the work: in this process, in local processes, or as jobs on the cluster."""
