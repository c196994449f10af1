"""Getting labels into the ledger."""
