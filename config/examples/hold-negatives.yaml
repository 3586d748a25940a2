# The arms again, with the negatives' scores held in place so that a shift cannot solve the hinge.
name: hold-negatives
models: [distilbert/distilgpt2]
data:
  path: example:reviews
  label: category
  positive: fresh
  ignore: [plot]
  group: movie_name
  per_group: 8
behaviour:
  prompt: " Overall, it was"
  answers: {fresh: " great", rotten: " bad"}
stages: [arms]
arms: {steps: 24, refit_rows: 240, fluency_rows: 16, hold_negatives: true}
report:
  concept: sentiment
  data_credit: "The texts are critics' one-line film reviews from Rotten Tomatoes [@pang2004sentimental]."
