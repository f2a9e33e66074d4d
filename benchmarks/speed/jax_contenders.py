"""FedJAX, and a round written by hand in JAX. They start from the PyTorch model's weights."""

import json
import sys
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from workloads import LR, MOMENTUM, SCORING_BATCH, Measured, Workload, report


def model_of(file: Path) -> tuple:
    """The weights and the forward pass, with channels last as XLA prefers."""
    layers = json.loads(file.with_suffix(".json").read_text())
    weights = [
        (jnp.array(np.array(layer["weight"], np.float32).T), jnp.array(layer["bias"]))
        for layer in layers
        if "weight" in layer
    ]

    def forward(weights, x):
        left = iter(weights)
        for layer in layers:
            match layer["kind"]:
                case "Conv2d":
                    (filters, bias), margins = next(left), [(p, p) for p in layer["padding"]]
                    order = ("NHWC", "WHIO", "NHWC")
                    x = jax.lax.conv_general_dilated(x, filters, (1, 1), margins, None, None, order)
                    x += bias
                case "MaxPool2d":
                    window = (1, 2, 2, 1)
                    x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, window, window, "VALID")
                case "Linear":
                    matrix, bias = next(left)
                    x = x @ matrix + bias
                case "Flatten":
                    x = jnp.moveaxis(x, -1, 1).reshape(len(x), -1)
                case "ReLU":
                    x = jax.nn.relu(x)
                case kind:
                    raise ValueError(f"no {kind} layer here")
        return x

    return weights, forward


def losses(logits, y):
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), y[:, None], 1)[:, 0]


def channels_last(arrays: dict) -> tuple:
    x, y, owner, x_test, y_test = arrays.values()
    x, x_test = (np.ascontiguousarray(np.moveaxis(rows, 1, -1)) for rows in (x, x_test))
    return x, y.astype(np.int32), owner, x_test, y_test.astype(np.int32)


def scorer(forward, x_test: np.ndarray, y_test: np.ndarray):
    """A table is scored in one piece, and images in batches."""
    size = SCORING_BATCH if x_test.ndim > 2 else len(x_test)
    batches = jnp.array(x_test).reshape(-1, size, *x_test.shape[1:])

    @jax.jit
    def accuracy(weights, batches, y):
        return (jax.lax.map(lambda x: forward(weights, x).argmax(1), batches).ravel() == y).mean()

    return lambda weights: float(accuracy(weights, batches, y_test))


def run_fedjax(work: Workload, arrays: dict) -> Measured:
    jax.tree_map = jax.tree.map  # FedJAX 0.0.17 still uses the old name
    import fedjax

    x, y, owner, *test = channels_last(arrays)
    weights, forward = model_of(Path(sys.argv[2]))
    clients = [
        fedjax.ClientDataset({"x": x[owner == n], "y": y[owner == n]}) for n in range(work.clients)
    ]
    algorithm = fedjax.algorithms.fed_avg.federated_averaging(
        jax.jit(jax.grad(lambda w, batch, _: losses(forward(w, batch["x"]), batch["y"]).mean())),
        fedjax.optimizers.sgd(LR, MOMENTUM),
        fedjax.optimizers.sgd(1.0),
        fedjax.ShuffleRepeatBatchHParams(work.batch_size, work.epochs, seed=0),
    )
    state, key, score, ends = (
        algorithm.init(weights),
        jax.random.PRNGKey(0),
        scorer(forward, *test),
        [],
    )
    for cohort in work.schedule():
        state, _ = algorithm.apply(state, [(n, clients[n], key) for n in cohort])
        accuracy = score(state.params)
        ends.append(time.time())
    return ends, accuracy


def run_jax(work: Workload, arrays: dict) -> Measured:
    """One `jit` for the training: `vmap` over clients and `scan` over steps, padded to the longest."""
    x, y, owner, *test = channels_last(arrays)
    weights, forward = model_of(Path(sys.argv[2]))
    rows, rng = [np.flatnonzero(owner == n) for n in range(work.clients)], np.random.default_rng(0)
    padded = -(-max(map(len, rows)) // work.batch_size) * work.batch_size

    @jax.jit
    def train(weights, x, y, orders, shares):
        def loss(weights, batch):
            real = batch >= 0
            return (losses(forward(weights, x[batch]), y[batch]) * real).sum() / real.sum()

        def step(before, batch):
            now, velocity = before
            velocity = jax.tree.map(
                lambda v, g: MOMENTUM * v + g, velocity, jax.grad(loss)(now, batch)
            )
            after = jax.tree.map(lambda w, v: w - LR * v, now, velocity), velocity
            return jax.tree.map(lambda a, b: jnp.where(batch[0] >= 0, a, b), after, before), None

        def fit(batches):
            return jax.lax.scan(step, (weights, jax.tree.map(jnp.zeros_like, weights)), batches)[0][
                0
            ]

        return jax.tree.map(lambda ends: jnp.tensordot(shares, ends, 1), jax.vmap(fit)(orders))

    x, y, score, ends = jnp.array(x), jnp.array(y), scorer(forward, *test), []
    for cohort in work.schedule():
        orders = np.full((len(cohort), work.epochs, padded), -1, np.int32)
        for passes, n in zip(orders, cohort, strict=True):
            passes[:, : len(rows[n])] = [rng.permutation(rows[n]) for _ in passes]
        sizes = np.array([len(rows[n]) for n in cohort], np.float32)
        orders = orders.reshape(len(cohort), -1, work.batch_size)
        weights = train(weights, x, y, orders, sizes / sizes.sum())
        accuracy = score(weights)
        ends.append(time.time())
    return ends, accuracy


if __name__ == "__main__":
    report({"fedjax": run_fedjax, "jax": run_jax})
