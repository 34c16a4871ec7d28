# One short summary for each document:
#   fanfold run tasks/summarize.yaml tasks/documents --model PROVIDER/MODEL
model: local/HuggingFaceTB/SmolLM2-135M-Instruct
prompt: |
  ${:row.text}

  Summarize the text above in one sentence.
query: {maxTokens: 200, temperature: 0}
