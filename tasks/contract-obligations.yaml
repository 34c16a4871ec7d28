# A folder of contracts to a spreadsheet with a line for each obligation.
#   fanfold run tasks/contract-obligations.yaml tasks/samples/contracts --model PROVIDER/MODEL --out obligations.xlsx
steps:
  - name: obligations
    workflow: concat
    prompt: List every obligation that this part of a contract lays on a party.
    chunk: {tokens: 2000, overlap: 100}
    output:
      many: true
      fields:
        party: {description: Who must do it}
        obligation: {description: "What they must do, in one sentence"}
        deadline: {description: "By when or how often, as the contract says it", optional: true}
        wording: {type: quote, description: The contract's own words}
  - name: lines
    explode: obligations
