"""Finding or starting the Prefect API that flows run against."""
