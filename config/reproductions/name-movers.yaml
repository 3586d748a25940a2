# GPT-2's name movers (Wang et al., arXiv:2211.00593). Published: heads 9.6, 9.9 and 10.0 give the indirect object 0.59
# of their attention, and its logit is 3.56 above the subject's.
name: name-movers
models: [openai-community/gpt2]
data:
  path: example:names
  positive: first
  group: pair
  marks: {receiver: receiver}
behaviour:
  answers: {first: " {first}", second: " {second}"}
stages: [audits, heads] # the causal audit measures the logit difference
audits:
  obfuscation: {rows: 8, steps: 10}
  causal: {rows: 24}
heads: {rows: 120}
report:
  concept: which name comes next
  data_credit: "The prompts are generated after Wang et al. [@wang2022interpretability]."
