"""What a cell means: numbers, dates and missing values as people write them."""
