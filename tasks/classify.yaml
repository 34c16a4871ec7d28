# One label for each ticket. The sample's column `truth` is there to score it with `fanfold compare`.
#   fanfold run tasks/classify.yaml tasks/samples/labelled.csv --model PROVIDER/MODEL
model: local/HuggingFaceTB/SmolLM2-135M-Instruct
prompt: Classify this message from a customer.
output:
  fields: {kind: [complaint, question, praise]}
