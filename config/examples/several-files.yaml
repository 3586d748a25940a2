# Three headerless files as one dataset. Columns are numbered from 0.
# Data: "Sentiment Labelled Sentences", doi:10.24432/C57604.
name: several-files
models: [openai-community/gpt2]
data:
  path:
    - data/uci_sentiment/amazon_cells_labelled.txt
    - data/uci_sentiment/imdb_labelled.txt
    - data/uci_sentiment/yelp_labelled.txt
  text: 0
  label: 1
stages: []
report:
  concept: positive sentiment
  data_credit: The sentences are from Kotzias, Denil, de Freitas and Smyth (KDD 2015).
