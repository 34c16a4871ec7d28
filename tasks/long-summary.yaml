# A summary of a stated size, for texts that are too long for one prompt.
#   fanfold run tasks/long-summary.yaml tasks/samples/lease.md --model PROVIDER/MODEL
workflow: summarize
model: echo
prompt: Write for a tenant who has no legal training.
chunk: {tokens: 100} # Small, to suit the sample.
options: {targetTokens: 120}
