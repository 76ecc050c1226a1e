format: 1
margin: -0.05            # the loss that you accept: 5 points. Registered before any call

panel:                   # evolve study panel
  file: study/panel.jsonl
  engines:               # `jev`, or any Inspect model
    llm: $llm
    $name: $candidate
  # budget: {usd: 2}
  # worst_usd: 0.02      # the most that one call may cost

runs:                    # evolve study runs
  tasks: study/tasks
  models:
    target: $target
    verifier: $llm
  candidate: $candidate
  threshold: 0.8         # below this confidence the LLM takes over. The panel suggests a value
  repeats: 1
  # budget: {usd: 5}
  # worst_usd: 0.20      # the most that one episode may cost

# Your own prices, in USD a million tokens, for a model that `genai-prices` does not list.
# prices:
#   provider/model: {input: 1.00, output: 4.00}
