"""What is particular to each provider of models, and the code that applies it."""
