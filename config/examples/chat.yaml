# Chats with three classes, where the probe reads only the assistant's turns.
# Data: CaSiNo (Chawla et al., NAACL 2021), as JSON Lines with `messages` and `priority`.
name: chat
models: [HuggingFaceTB/SmolLM2-135M-Instruct]
data:
  path: data/casino/dialogues.jsonl
  text: messages
  read: assistant
  label: priority
probe:
  baselines: [tfidf, length, embeddings, shuffled] # the other two pass these long texts through the model again
stages: []
report:
  concept: a negotiator's priority
  data_credit: The dialogues are from CaSiNo (Chawla et al., NAACL 2021).
