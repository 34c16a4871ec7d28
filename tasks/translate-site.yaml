# A tree of Markdown into a mirrored tree. As a schedule, each night pays only for the files that have changed.
#   fanfold run tasks/translate-site.yaml tasks/samples/site --model PROVIDER/MODEL --out 'fr/{path}'
#   fanfold schedule add site tasks/translate-site.yaml tasks/samples/site --model PROVIDER/MODEL \
#     --cron '0 2 * * *' --only-new --out 'fr/{path}'
inputs: {language: French}
steps:
  - name: translation
    workflow: concat
    prompt: Translate the chunk into ${:language}. Keep its Markdown, links and code as they are.
    chunk: {tokens: 1500, context: true}
    options: {separator: "\n\n"}
