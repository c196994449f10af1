"""Everything on disk: the pool, checkpoints, the label ledger and users' files."""
