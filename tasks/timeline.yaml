# A fold: each query sees the timeline so far and the next chunk.
#   fanfold run tasks/timeline.yaml tasks/samples/lease.md --model PROVIDER/MODEL
workflow: stream
model: echo
prompt: Keep a list of every date and deadline in this lease, earliest first.
chunk: {tokens: 150} # Small, to suit the sample.
options: {maxChunk: 1, targetTokens: 200}
