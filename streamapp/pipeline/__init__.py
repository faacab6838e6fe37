"""What users write against, and how their classes are read."""
