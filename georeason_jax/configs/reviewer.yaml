# How the default detector reads and decides. Give the data and the further checks as flags.
model: HuggingFaceTB/SmolLM3-3B
layout: review
causal: true
rule: peak
smoothing: 0.4
