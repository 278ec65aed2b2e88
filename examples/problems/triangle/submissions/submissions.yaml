time_limit_exceeded/loop.py:
  score: 30
