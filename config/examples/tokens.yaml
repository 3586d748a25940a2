# A label for each word. Every tag but O is flagged; `positive: person` would flag one kind.
# Data: the development set of W-NUT 2017 (Derczynski, Nichols, van Erp and Limsopatham).
name: tokens
models: [distilbert/distilgpt2]
data:
  path: data/wnut17/emerging.dev.conll
stages: [audits]
audits:
  obfuscation: {rows: 12, steps: 20}
report:
  concept: named entities
  data_credit: The tagged posts are from W-NUT 2017 (Derczynski, Nichols, van Erp and Limsopatham).
