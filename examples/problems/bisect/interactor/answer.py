"""Answers each of ten guesses at the number in the input with higher, lower or correct."""

import sys
from pathlib import Path
from typing import NoReturn

ACCEPTED, REJECTED = 42, 43
input_file, _answer_file, feedback_folder = map(Path, sys.argv[1:4])


def reject(message: str) -> NoReturn:
    (feedback_folder / "teammessage.txt").write_text(message)
    sys.exit(REJECTED)


secret = int(input_file.read_text())
for _ in range(10):
    word = sys.stdin.buffer.readline(20).strip()
    if not word.isdigit():
        reject("print each guess as a number on a line of its own")
    if int(word) == secret:
        print("correct", flush=True)
        sys.exit(ACCEPTED)
    print("higher" if int(word) < secret else "lower", flush=True)
reject("ten guesses were not enough")
