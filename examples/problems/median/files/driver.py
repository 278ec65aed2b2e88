"""Calls the learner's function and prints its result. The right result stays on the server."""

from median import median

print(median([float(word) for word in input().split()]))
