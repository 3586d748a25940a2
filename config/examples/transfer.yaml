# Fit on true and false statements, then score their negations with the frozen probe.
# Data: cities.csv and neg_cities.csv of Marks and Tegmark, arXiv:2310.06824.
name: transfer
models: [openai-community/gpt2]
data:
  path: data/cities/cities.csv
  text: statement
  group: city
transfer:
  negated: data/cities/neg_cities.csv
stages: []
report:
  concept: truth
  data_credit: "The statements are from Marks and Tegmark [@marks2023geometry]."
