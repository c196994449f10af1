"""What a label at each row is worth to the study's goal."""
