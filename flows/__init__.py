"""Which stage follows which, and how Prefect runs them."""
