# Declared schedules, for `fanfold schedule run --file` and `fanfold schedule apply`. See docs/schedules.md.
# The keys are the flags of `fanfold schedule add` in camelCase. Relative paths start from this file's folder.
schedules:
  # This one costs nothing. Try it with: fanfold schedule trigger example
  example:
    job: ../tasks/summarize.yaml
    input: ../tasks/documents/
    model: echo
    cron: "0 2 * * *"
    timezone: Europe/Berlin
    paused: true

#  nightly:
#    job: ../tasks/summarize.yaml
#    input: ../data/inbox/
#    model: openai/gpt-6-luna
#    cron: "0 2 * * *"
#    timezone: America/New_York
#    onlyNew: true
#    budget: 5
#    out: "../data/summaries-{date}-{time}.jsonl"
