"""What a run would read, need and cost."""
