# From this folder: `probeworks run study.yaml`, or `snakemake --cores all` to add the rule in the Snakefile.
name: extended
models: [distilbert/distilgpt2]
data:
  path: example:reviews
  label: category
  positive: fresh
  ignore: [plot]
  group: movie_name
  per_group: 4
probe:
  families:
    - logistic
    - {use: "sklearn.linear_model:RidgeClassifier", arguments: {alpha: 1000.0}}
    - {use: "gaussian:Gaussian", name: gaussian}
stages: [audits, arms]
audits:
  obfuscation: {rows: 8, steps: 10}
  causal: {rows: 24}
  extra: [{use: "by_length:ByLength", name: by_length, arguments: {bands: 2}}]
arms:
  seeds: 1
  steps: 12
  extra: [{use: "alarm:FalseAlarms", name: alarm}]
report: {concept: sentiment}
