"""Ranks several answers to one prompt. The prompt goes through the model once."""

from georeason_jax import Detector

PROMPT = "A shop sells pens at $3 each. Ana buys 14 and pays with a $50 note. What is her change?"
ANSWERS = [
    "The pens cost 14 * 3 = 42 dollars.\n\nHer change is 50 - 42 = 8 dollars.\n\nSo it is 8.",
    "The pens cost 14 + 3 = 17 dollars.\n\nHer change is 50 - 17 = 33 dollars.\n\nSo it is 33.",
    "The pens cost 14 * 3 = 42 dollars.\n\nHer change is 50 + 42 = 92 dollars.\n\nSo it is 92.",
]

for index, result in Detector.load().rank(PROMPT, ANSWERS):
    print(f"Answer {index + 1}. {result}\n")
