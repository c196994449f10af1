"""What Prefect's dashboard shows of a study."""
