# The paper's scale, for a GPU or TPU. The paper names the three families but not the models.
seeds: [0, 1, 2]
slips: false  # The tables compare ways to read pooled states.
models:
  - {name: Qwen, model: Qwen/Qwen2.5-7B-Instruct}
  - {name: Llama, model: meta-llama/Llama-3.1-8B-Instruct}
  - {name: Mistral, model: mistralai/Mistral-7B-Instruct-v0.3}
datasets:
  ProcessBench:
    - {data: "Qwen/ProcessBench:gsm8k"}
    - {data: "Qwen/ProcessBench:math"}
    - {data: "Qwen/ProcessBench:olympiadbench"}
    - {data: "Qwen/ProcessBench:omnimath"}
  PRM800K:
    - {data: "tasksource/PRM800K:phase2_train.jsonl", limit: 20000}
  HaluEval:
    - {data: "pminervini/HaluEval:qa:data", limit: 4000}
    - {data: "pminervini/HaluEval:dialogue:data", limit: 4000}
    - {data: "pminervini/HaluEval:summarization:data", limit: 4000}
    - {data: "pminervini/HaluEval:general:data"}
  TruthfulQA:
    - {data: "truthfulqa/truthful_qa:generation:validation"}
