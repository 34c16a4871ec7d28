# Find the documents that name a large number, and summarise only those.
#   fanfold run tasks/large-numbers.yaml tasks/documents --model PROVIDER/MODEL
model: local/HuggingFaceTB/SmolLM2-135M-Instruct
query: {maxTokens: 100, temperature: 0}
steps:
  - name: find
    prompt: "${:row.text}\n\nWhat is the largest number in this text?"
    output: {fields: {number: integer}}
  - name: large
    where: {number: {above: 50000}}
  - name: summary
    prompt: "${:row.text}\n\nSummarize the text above in one sentence."
