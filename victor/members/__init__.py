"""The kinds of member: a model with tools, a function, a graph."""
