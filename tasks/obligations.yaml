# One structured answer about a long document: each chunk gives what it can, and `combine` merges that.
#   fanfold run tasks/obligations.yaml tasks/samples/lease.md --model PROVIDER/MODEL
workflow: concat
model: local/HuggingFaceTB/SmolLM2-135M-Instruct
prompt: Find the monthly rent and the tenant's obligations in this lease.
chunk: {tokens: 150, overlap: 20} # Small, to suit the sample.
query: {maxTokens: 500, temperature: 0}
output:
  schema:
    type: object
    properties:
      monthlyRent: {type: integer}
      obligations: {type: array, items: {type: string, maxLength: 100}, maxItems: 6}
    required: [monthlyRent, obligations]
    additionalProperties: false
combine:
  prompt: Merge these findings about one lease. List each obligation once.
