# The next turn of each conversation, thought over first, citing the row's materials.
#   fanfold run tasks/reply.yaml tasks/samples/conversations.jsonl --model PROVIDER/MODEL
workflow: dialogue
model: echo
prompt:
  persona: You answer for a bicycle hire shop, briefly and kindly.
modules: [answerWithReferences]
options: {twoPass: true}
