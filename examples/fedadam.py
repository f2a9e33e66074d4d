"""FedAdam (Reddi et al., 2021, arXiv:2003.00295): the server takes Adam steps on the mean update.

unskew compare --methods fedavg,examples/fedadam.py:FedAdam --param FedAdam.server_lr=0.02
"""

import unskew


@unskew.record
class State:
    model: unskew.Weights
    mean: unskew.Params
    square: unskew.Params


class FedAdam(unskew.FedAvg):
    server_lr: float = 0.01
    beta1: float = 0.9
    beta2: float = 0.99
    tau: float = 0.001

    def start(self, fed):
        zeros = fed.initial.params.zeros()
        return State(fed.initial, zeros, zeros + self.tau**2)

    def round(self, state, fed):
        update = self.mean_update(state.model, fed)
        mean = self.beta1 * state.mean + (1 - self.beta1) * update.params
        square = self.beta2 * state.square + (1 - self.beta2) * update.params**2
        move = self.server_lr * mean / (square**0.5 + self.tau)
        return State(state.model + update.with_params(move), mean, square)
