# Latitude and longitude in Pythia-160m (Godey et al., arXiv:2402.19406). Published: R² 0.553.
# Data: world_place.csv of Gurnee and Tegmark (arXiv:2310.02207), with its own split.
name: world-map
models: [EleutherAI/pythia-160m]
data:
  path: data/world_places/world_place.csv.gz
  template: "Where is {name}"
  target: number
  label: [latitude, longitude]
  split: is_test
  slices: [entity_type]
split: {calibration: 0.02} # numbers set no threshold, so nearly all of the published training part is kept
probe:
  pooling: last
stages: []
report:
  concept: latitude and longitude
  data_credit: "The places are those of Gurnee and Tegmark [@gurnee2024language]."
