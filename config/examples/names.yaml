# Attention to a marked span: which heads look at the name that should come next?
name: names
models: [openai-community/gpt2]
data:
  path: example:names
  positive: first
  group: pair
  marks: {receiver: receiver}
behaviour:
  answers: {first: " {first}", second: " {second}"}
stages: [heads]
heads: {rows: 120}
report:
  concept: which name comes next
  data_credit: "The prompts are generated after Wang et al. [@wang2022interpretability]."
