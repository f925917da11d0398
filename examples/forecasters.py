"""Train the forecasters of Sahoo et al. (2021), appendix A.7, for ``validate_tables.py``.

This is the only file of the project that needs PyTorch.
"""

import copy
import math
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import logsigmoid

EPOCHS = 100
BATCH = 128
UNITS = 100


def gaussian_log_density(outputs, y):
    mean, log_variance = outputs[:, 0], outputs[:, 1]
    return -0.5 * (log_variance + (y - mean) ** 2 / log_variance.exp() + math.log(2 * math.pi))


def mixture_log_density(outputs, y):
    log_odds, location, log_scale = outputs[:, 2], outputs[:, 3], outputs[:, 4]
    laplace = -log_scale - (y - location).abs() / log_scale.exp() - math.log(2)
    return torch.logaddexp(
        logsigmoid(log_odds) + gaussian_log_density(outputs, y), logsigmoid(-log_odds) + laplace
    )


FAMILIES = {"gaussian": (2, gaussian_log_density), "gaussian-laplace": (5, mixture_log_density)}


def parameters(outputs):
    """Turn the network's outputs into the arguments of a forecast, one in each row."""
    outputs = outputs.double()
    gaussian = [outputs[:, 0], (outputs[:, 1] / 2).exp()]
    if outputs.shape[1] == 2:
        return torch.stack(gaussian).numpy()
    weight, location, scale = outputs[:, 2].sigmoid(), outputs[:, 3], outputs[:, 4].exp()
    return torch.stack([weight, *gaussian, location, scale]).numpy()


def split(size, seed):
    """Return training, validation and test rows: 63%, 7% and 30% of them."""
    rest, test = np.split(np.random.RandomState(seed).permutation(size), [size - int(0.3 * size)])
    rest = np.random.RandomState(seed).permutation(rest)
    return *np.split(rest, [len(rest) - int(0.1 * len(rest))]), test


def fit_network(x, y, training, validation, family):
    """Return the network at the epoch with the best validation likelihood."""
    outputs, log_density = FAMILIES[family]
    layers = []
    for inputs in (x.shape[1], UNITS, UNITS):
        layers += [torch.nn.Linear(inputs, UNITS), torch.nn.ReLU()]
    network = torch.nn.Sequential(*layers, torch.nn.Linear(UNITS, outputs))
    optimiser = torch.optim.Adam(network.parameters(), lr=1e-3, fused=True)
    best, best_likelihood = network, -math.inf
    for _ in range(EPOCHS):
        for batch in torch.from_numpy(training)[torch.randperm(len(training))].split(BATCH):
            optimiser.zero_grad()
            (-log_density(network(x[batch]), y[batch]).mean()).backward()
            optimiser.step()
        with torch.no_grad():
            likelihood = log_density(network(x[validation]), y[validation]).mean().item()
        if likelihood > best_likelihood:
            best, best_likelihood = copy.deepcopy(network), likelihood
    return best


def train(path: Path, family: str, seed: int) -> dict[str, np.ndarray]:
    """Return standardised labels, forecast parameters for every row, and the split."""
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # Adam's moments for dead units would slow every step
    torch.manual_seed(seed)
    table = np.loadtxt(path, delimiter=",", skiprows=1)
    training, validation, test = split(len(table), seed)
    varies = np.ptp(table[training], axis=0) > 0
    table = (table - table[training].mean(axis=0)) / np.where(
        varies, table[training].std(axis=0), 1
    )
    x, y = torch.from_numpy(table[:, :-1]).float(), torch.from_numpy(table[:, -1]).float()
    network = fit_network(x, y, training, validation, family)
    with torch.no_grad():
        outputs = network(x)
    torch.set_flush_denormal(False)
    rows = {"training": training, "validation": validation, "test": test}
    return {"y": table[:, -1], "parameters": parameters(outputs), **rows}
