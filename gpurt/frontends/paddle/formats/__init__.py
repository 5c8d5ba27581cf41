"""Reads Paddle's files into one form of program."""
