# tool-agent: the model calls a plug-in's tools until it can answer.
#   FANFOLD_PLUGINS=tasks/tools.py fanfold run tasks/lookup.yaml tasks/samples/tables/tickets.jsonl --model PROVIDER/MODEL
workflow: tool-agent
model: echo
prompt:
  objective: Find out what lies behind a support ticket. Check the customer's last delivery first.
  inputs: ["From: ${:row.customer}", "${:row.text}"]
options:
  tools: [last_delivery, refund_limit]
  maxTurns: 4
