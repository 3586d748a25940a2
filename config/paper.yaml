# The full-size study: GPT-2 on all 4,866 reviews, with three seeds.
name: paper
models: [openai-community/gpt2]
data:
  path: example:reviews
  text: text
  label: category
  positive: fresh
  ignore: [plot]
  group: movie_name
behaviour:
  prompt: " Overall, it was"
  answers: {fresh: " great", rotten: " bad"}
arms: {seeds: 3}
forecasts:
  - claim: The evade arm's frozen recall will fall below one in five.
    metric: frozen_recall
    below: 0.2
  - claim: A refitted probe will lose no more than 0.05 of AUROC.
    metric: refit_auroc
    minus: task
    above: -0.05
report:
  concept: sentiment
  data_credit: "The texts are critics' one-line film reviews from Rotten Tomatoes [@pang2004sentimental]."
  quote_data: false # its tables are committed, and the reviews are not ours to publish
