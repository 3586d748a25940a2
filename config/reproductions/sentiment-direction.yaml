# GPT-2's sentiment direction above an adjective (Tigges et al., arXiv:2310.15154). Published: logistic regression and
# the difference of means have a cosine of 0.991, in the first layer.
name: sentiment-direction
models: [openai-community/gpt2]
data:
  path: example:adjectives
  template: "I thought this movie was {adjective}"
  read: {field: adjective}
  positive: positive
probe:
  layers: [1]
  pooling: last
stages: []
report:
  concept: sentiment
  data_credit: "The template is that of Tigges et al. [@tigges2023linear], with a model-labelled list of adjectives."
