# What `georeason train` does with no arguments: generated word problems and a small model.
data: [generated]
model: HuggingFaceTB/SmolLM2-135M-Instruct
