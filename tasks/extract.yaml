# Checked data from each document. A reply that does not match the schema is asked for again.
#   fanfold run tasks/extract.yaml tasks/documents --model PROVIDER/MODEL
model: local/HuggingFaceTB/SmolLM2-135M-Instruct
prompt: |
  ${:row.text}

  Which place is this news about, and what happened there? Reply in JSON.
query: {maxTokens: 300, temperature: 0}
output:
  schema:
    type: object
    properties:
      place: {type: string, maxLength: 60}
      event: {type: string, maxLength: 200}
    required: [place, event]
    additionalProperties: false
