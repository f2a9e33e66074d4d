"""MOON (Li, He and Song, 2021, arXiv:2103.16257), on the classifier's inputs.

A site's features are drawn towards the global model's, and away from those of its last model.

unskew compare --methods fedavg,examples/moon.py:Moon --param Moon.mu=1
"""

import torch.nn.functional as F

import unskew


class Moon(unskew.FedAvg):
    mu: float = 1.0
    temperature: float = 0.5

    @unskew.task
    def train(self, site, model):
        end = yield unskew.Fit(model, self.direction, given=site.state.get("last", model))
        site.state["last"] = end.weights
        return end.weights - model

    def direction(self, step):
        layer = step.architecture.linear_layers[-1]
        shared, last = step.features(step.start, layer), step.features(step.given, layer)

        def loss(out):
            lead = F.cosine_similarity(out.features, last) - F.cosine_similarity(
                out.features, shared
            )
            contrast = F.softplus(lead / self.temperature).mean()
            return F.cross_entropy(out.logits, step.y) + self.mu * contrast

        return step.gradient(loss, watch=layer)
