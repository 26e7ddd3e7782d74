"""Sources, the indexing job, seed building and compaction."""
