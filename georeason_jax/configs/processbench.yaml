# ProcessBench's two easier subsets from the hub, cross-validated. Keys are the flags' names.
data: ["Qwen/ProcessBench:gsm8k", "Qwen/ProcessBench:math"]
model: HuggingFaceTB/SmolLM2-135M-Instruct
folds: 5
lens: {rank: 16, alpha: 1.0, rho: 0.25, window: 3}
student: {label_weight: 0.5, temperature: 2.0}
