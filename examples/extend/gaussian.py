"""A probe family: a Gaussian for each class, with a variance for each feature. Its score is not linear."""

import torch

import probeworks


class GaussianProbe(probeworks.Probe):
    """Takes its state dict's tensors by name, which is how it is loaded. Both are [class, width], positives first."""

    def __init__(self, means, variances):
        super().__init__()
        self.register_buffer("means", means)
        self.register_buffer("variances", variances)

    def forward(self, vectors):
        distances = (vectors[..., None, :] - self.means).square() / self.variances
        log_likelihoods = -(distances + self.variances.log()).sum(-1) / 2
        return log_likelihoods[..., 0] - log_likelihoods[..., 1]


class Gaussian(probeworks.Learner):
    probe_type = GaussianProbe

    def __init__(self, smoothing=0.1):
        self.smoothing = smoothing

    def fit(self, features, labels, C):
        vectors = torch.as_tensor(features.values, dtype=torch.float32)
        is_positive = torch.as_tensor(features.per_vector(labels))
        classes = vectors[is_positive], vectors[~is_positive]
        means = torch.stack([own.mean(0) for own in classes])
        variances = torch.stack([own.var(0, correction=0) for own in classes])
        return GaussianProbe(means, variances + self.smoothing * vectors.var(0).mean().clamp(min=1e-6))
