"""Servers and other real parts that the tests share."""
