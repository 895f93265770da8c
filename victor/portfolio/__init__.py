"""Adaptive portfolios: teams that own competing approaches and regroup on evidence."""
