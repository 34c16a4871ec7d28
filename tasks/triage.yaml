# A table's columns in a template, tags read into data, and one report for each team.
#   fanfold run tasks/triage.yaml tasks/samples/tickets.csv --model PROVIDER/MODEL
model: echo
prompt:
  objective: Triage a support ticket.
  inputs:
    - "From: ${:row.Customer name}"
    - "${:row.Message}"
output:
  guide:
    - {content: "- <reply> (required): two sentences for the customer.", priority: 70}
    - {content: "- <labels> (optional): a JSON array of lower-case words.", priority: 40}
  example:
    - {content: "<reply>We are sorry. A new key is on its way.</reply>", priority: 70}
    - {content: '<labels>["delivery"]</labels>', priority: 40}
  extraRules: [Write nothing outside the tags.]
reduce:
  by: Team
  prompt: List what the ${:group} team has promised to customers.
