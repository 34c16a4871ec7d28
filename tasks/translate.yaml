# A long text in parallel chunks, joined in order. Each chunk is shown the end of the one before it.
#   fanfold run tasks/translate.yaml tasks/samples/lease.md --model PROVIDER/MODEL --set language='"German"'
workflow: concat
model: echo
prompt:
  objective: Translate the chunk into ${:language}. Keep its Markdown.
  materials:
    - {title: Terms that must be translated the same way throughout, content: "${:glossary}"}
inputs:
  language: French
  glossary: {file: samples/glossary.md}
chunk: {tokens: 150, context: 40} # Small, to suit the sample.
options: {separator: "\n\n"}
