"""A study's folder: its settings, rounds, ledger and outcome."""
