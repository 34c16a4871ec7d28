# agent: the same two steps for every row, and then a reply. Remove `plan`, and the model writes one for each row.
#   FANFOLD_PLUGINS=tasks/tools.py fanfold run tasks/investigate.yaml tasks/samples/tables/tickets.jsonl --model PROVIDER/MODEL
workflow: agent
model: echo
prompt:
  objective: Write a short reply to a support ticket.
  inputs: ["From: ${:row.customer}", "${:row.text}"]
options:
  actions: [last_delivery, refund_limit]
  plan:
    - Say what the customer wants, and how urgent it is.
    - {description: Decide what we can offer., action: refund_limit}
