# Three models on one split, compared by relative depth.
name: three-models
models: [openai-community/gpt2, EleutherAI/pythia-70m, HuggingFaceTB/SmolLM2-135M-Instruct]
data:
  path: example:reviews
  label: category
  positive: fresh
  ignore: [plot]
  group: movie_name
  per_group: 8
stages: []
report:
  concept: sentiment
  data_credit: "The texts are critics' one-line film reviews from Rotten Tomatoes [@pang2004sentimental]."
