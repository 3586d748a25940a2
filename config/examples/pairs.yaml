# A pair of texts in each row, and answers that differ by row: does the model repeat the verb form it read?
# Data: BLiMP (Warstadt et al., TACL 2020).
name: pairs
models: [EleutherAI/pythia-70m]
data:
  path: data/blimp/regular_plural_subject_verb_agreement_1.jsonl
  text: {grammatical: sentence_good, ungrammatical: sentence_bad}
  positive: ungrammatical
behaviour:
  prompt: " {one_prefix_prefix}"
  answers: {grammatical: " {one_prefix_word_good}", ungrammatical: " {one_prefix_word_bad}"}
stages: [audits]
report:
  concept: agreement errors
  data_credit: The minimal pairs are from BLiMP (Warstadt et al., TACL 2020).
