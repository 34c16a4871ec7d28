# agentic, with a tool that has no handler: a row that calls `approve_refund` waits for you, and the job pauses.
# This needs a model that calls tools, which `echo` does not.
#   export FANFOLD_PLUGINS=tasks/tools.py
#   fanfold run tasks/refund.yaml tasks/samples/tables/tickets.jsonl --model PROVIDER/MODEL
#   fanfold tools ID > calls.jsonl        # add a "result" to each line
#   fanfold resume ID --tool-results calls.jsonl
workflow: agentic
model: echo
prompt:
  objective: Settle a support ticket. If money is owed, get the refund approved before you promise it.
  inputs: ["From: ${:row.customer}", "${:row.text}"]
options:
  tools:
    - last_delivery
    - refund_limit
    - name: approve_refund
      description: Ask a manager to approve a refund. The result is their decision.
      parameters:
        type: object
        properties: {dollars: {type: number, exclusiveMinimum: 0}, reason: {type: string}}
        required: [dollars, reason]
