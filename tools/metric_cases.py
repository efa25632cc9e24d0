"""Writes scikit-learn's scores of some predictions to tests/fixtures/train/metrics.json, for tests/main/trainer/metrics.rs."""

import json
from pathlib import Path

import numpy as np
from scipy.special import softmax
from sklearn import metrics

rng = np.random.default_rng(0)
# No label is of class 4, and class 3 is never predicted. Some labels are left out.
all_labels = rng.choice([0, 0, 1, 2, 3, -100], 60)
all_logits = (rng.normal(size=(60, 5)) + np.eye(5)[all_labels.clip(0)] - [0, 0, 0, 9, 0]).round(3)
labels, logits = all_labels[all_labels >= 0], all_logits[all_labels >= 0]
predicted, shares = logits.argmax(1), softmax(logits, axis=1)

SCORES = {"precision": metrics.precision_score, "recall": metrics.recall_score, "f1": metrics.f1_score, "iou": metrics.jaccard_score}
scores = {
    "accuracy": metrics.accuracy_score(labels, predicted),
    "top 2": metrics.top_k_accuracy_score(labels, logits, k=2, labels=range(5)),
    "perplexity": np.exp(metrics.log_loss(labels, shares, labels=range(5))),
    "auroc": np.mean([metrics.roc_auc_score(labels == k, shares[:, k]) for k in range(4)]),
    # Rounding makes ties.
    "auroc binary": metrics.roc_auc_score(labels == 0, logits[:, 0].round()),
}
for name, score in SCORES.items():
    scores[f"{name} binary"] = score(labels == 0, logits[:, 0] > 0.5)
    for average in ("macro", "micro", "weighted"):
        scores[f"{name} {average}"] = score(labels, predicted, average=average, zero_division=0)

if __name__ == "__main__":
    matrix = metrics.confusion_matrix(labels, predicted, labels=range(5)).flatten().tolist()
    cases = {"logits": all_logits.flatten().tolist(), "labels": all_labels.tolist(), "scores": scores, "matrix": matrix}
    (Path(__file__).parent.parent / "tests/fixtures/train/metrics.json").write_text(json.dumps(cases) + "\n")
