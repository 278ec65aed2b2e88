"""Accepts any divisor of the input other than 1 and the number itself."""

import sys
from pathlib import Path

ACCEPTED, REJECTED = 42, 43


def mistake(number: int, words: list[bytes]) -> str | None:
    # The output may hold anything, and a checker that crashes gives no grade.
    if len(words) != 1 or not words[0].isdigit() or len(words[0]) > 18:
        return "print one whole number"
    divisor = int(words[0])
    if not 1 < divisor < number or number % divisor:
        return f"{divisor} is no proper divisor of {number}"
    return None


input_file, _answer_file, feedback_folder = map(Path, sys.argv[1:4])
found = mistake(int(input_file.read_text()), sys.stdin.buffer.read().split())
if found:
    (feedback_folder / "teammessage.txt").write_text(found)
sys.exit(REJECTED if found else ACCEPTED)
