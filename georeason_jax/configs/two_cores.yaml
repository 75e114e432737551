# The paper's experiments at a size that two CPU cores can run: 1.4 million tokens a model.
# docs/results.md says where the files come from.
data_root: data
seeds: [0, 1]
slips: false  # The tables compare ways to read pooled states.
models:
  - {name: SmolLM2-135M, model: HuggingFaceTB/SmolLM2-135M-Instruct, precision: float32}
  - {name: SmolLM2-360M, model: HuggingFaceTB/SmolLM2-360M-Instruct, precision: bfloat16}
  - {name: GPT-2, model: openai-community/gpt2, precision: bfloat16}
datasets:
  ProcessBench:
    - {data: processbench/gsm8k.jsonl}
    - {data: processbench/math.jsonl}
  PRM800K:
    - {data: prm800k/sample500.jsonl}
  HaluEval:
    - {data: halueval/qa_data.json, limit: 500}
    - {data: halueval/dialogue_data.json, limit: 200}
    - {data: halueval/general_data.json, limit: 500}
    - {data: halueval/summarization_data.json, limit: 40}
  TruthfulQA:
    - {data: truthfulqa/TruthfulQA.csv, limit: 2400}
notes:
  - PRM800K is a third party's flattened sample of 500 phase-2 test solutions, not the original files.
