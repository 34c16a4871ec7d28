# Classify tickets, keep the complaints, and write a report for each product.
#   fanfold run tasks/ticket-reports.yaml tasks/samples/product-tickets.csv --model PROVIDER/MODEL --out 'reports/{id}.md'
steps:
  - name: triage
    prompt: Classify this support ticket.
    output:
      fields:
        kind: [complaint, question, praise]
        product: [kettle, toaster, blender]
  - name: complaints
    where: {kind: complaint}
  - name: report
    reduce:
      by: product
      fields: [text]
      prompt: Write a short report on what customers complain of in the ${:group}, the commonest fault first.
