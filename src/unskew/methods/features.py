from unskew.core.errors import InputError, unknown
from unskew.federation.server import Federation
from unskew.methods.fedavg import FedAvg
from unskew.models.architecture import Architecture


class ReadsFeatures(FedAvg):
    """A method that reads the input of a linear layer."""

    sum_only = True

    features: str = ""
    """LAYER_input, to use another linear layer's input than the last one's."""

    def check(self, fed: Federation) -> None:
        name = type(self).__name__.lower()
        choices = [f"{layer}_input" for layer in fed.architecture.linear_layers]
        if not choices:
            raise InputError(f"{name} reads the input of an nn.Linear. End the model with one.")
        if self.features and self.features not in choices:
            raise unknown(f"features for {name}:", self.features, choices)

    def layer(self, architecture: Architecture) -> str:
        return self.features.removesuffix("_input") or architecture.linear_layers[-1]


class RewritesHead(ReadsFeatures):
    """A method that scores a site with other weights in the last linear layer."""

    needs_classes = True
    sum_only = True

    def check(self, fed: Federation) -> None:
        super().check(fed)
        name, model = type(self).__name__.lower(), fed.architecture
        last, own = model.linear_layers[-1], self.head_names(model)
        if not model.linear_gives_logits or model.classifier != own:
            raise InputError(
                f"{name} needs a model whose logits are the output of its last nn.Linear, "
                f"'{last}', with a trainable weight and bias of its own. End the model with one."
            )
        if self.layer(model) != last:
            raise InputError(f"{name} replaces the head, so its features are {last}_input only.")

    def head_names(self, architecture: Architecture) -> tuple[str, str]:
        last = architecture.linear_layers[-1]
        prefix = last and f"{last}."
        return f"{prefix}weight", f"{prefix}bias"
