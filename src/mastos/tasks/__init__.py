"""Studies, their stages, and one package a task: the only place where the lower layers meet."""
