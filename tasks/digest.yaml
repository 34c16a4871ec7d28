# A note on each document, and then one digest of all the notes.
#   fanfold run tasks/digest.yaml tasks/documents --model PROVIDER/MODEL
model: local/HuggingFaceTB/SmolLM2-135M-Instruct
prompt: |
  ${:row.text}

  Summarize the text above in one sentence.
query: {maxTokens: 200, temperature: 0}
reduce:
  prompt: Write a short digest of the town's news from these notes.
  query: {maxTokens: 500, temperature: 0}
