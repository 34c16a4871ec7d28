# Find each of our products in a supplier's list. It needs the extra `match`.
#   fanfold run tasks/match-products.yaml tasks/samples/our-products.csv --model PROVIDER/MODEL --keep name --out matches.csv
steps:
  - name: supplier
    match:
      with: {file: samples/supplier-products.csv}
      on: {name: title}
      candidates: 5
      prompt: Which candidates are the very same product as this one? Another size or model number is another product.
