"""How the tables' keys read in figures and documents."""

NAMES = {
    "probe": "Probe",
    "mean_difference": "Mean difference",
    "tfidf": "TF-IDF",
    "length": "Length",
    "logprob": "Log-probability",
    "embeddings": "Embeddings",
    "shuffled": "Shuffled labels",
    "random_weights": "Random weights",
    "control_task": "Control task",
    "prompt_only": "Prompt only",
    "auroc": "AUROC",
    "within_group_auroc": "AUROC within groups",
    "within_prompt_auroc": "AUROC within prompts",
    "average_precision": "Average precision",
    "probe_auroc": "Probe’s AUROC",
    "behaviour_auroc": "Answers’ AUROC",
    "f1": "F1",
    "fpr": "False-positive rate",
    "strict_recall": "Recall, strict threshold",
    "strict_fpr": "False-positive rate, strict threshold",
    "matched_recall": "Recall, equal false positives",
    "behaviour_gap": "Answers’ gap",
    "macro_auroc": "Macro AUROC",
    "macro_f1": "Macro F1",
    "r2": "R²",
    "mae": "Mean error",
    "frozen_r2": "Frozen R²",
    "refit_r2": "Refitted R²",
    "frozen_spearman": "Frozen Spearman",
    "refit_spearman": "Refitted Spearman",
    "class_accuracy": "Accuracy over all classes",
    "span_exact_f1": "Exact span F1",
    "frozen_fpr": "Frozen false positives",
    "frozen_auroc": "Frozen AUROC",
    "refit_auroc": "Refitted AUROC",
    "kl": "KL from base",
    "mlps": "MLPs",
    "mlp": "MLP",
    "beats_text": "Beats the text",
    "attention_to_first": "Attention to first token",
    "previous_token": "Previous-token score",
    "contribution_gap": "Contribution, class gap",
    "last": "Last token",
    "none": "Each token",
    "score_mean": "Mean of scores",
    "score_max": "Highest score",
    "learned": "Learned pooling",
    "before": "Text before",
    "after": "Text after",
    "unhardened": "Monitor, unhardened",
    "plain": "Last-token probe",
}


def readable_name(key: str) -> str:
    if key.startswith("outside:"):
        return key.removeprefix("outside:")
    if key.removeprefix("buried_").isdigit():
        return f"Buried in {int(key.removeprefix('buried_')):,}"
    return NAMES.get(key) or key.replace("_mark_", "_").replace("_", " ").capitalize()
