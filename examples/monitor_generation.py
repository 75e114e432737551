"""Generates with transformers until a step is flagged: monitor_generation.py DETECTOR QUESTION"""

import sys

from transformers import AutoModelForCausalLM, AutoTokenizer

from georeason_jax import Detector
from georeason_jax.monitor import Monitor

detector = Detector.load(sys.argv[1], head="hazard_causal")
name = detector.trained.origin.model
model, tokenizer = AutoModelForCausalLM.from_pretrained(name), AutoTokenizer.from_pretrained(name)
inputs = tokenizer.apply_chat_template(
    [{"role": "user", "content": sys.argv[2]}], add_generation_prompt=True, return_tensors="pt"
)
with Monitor(detector, model, tokenizer) as monitor:
    model.generate(**inputs, max_new_tokens=300, stopping_criteria=[monitor])
print(monitor.results()[0])
