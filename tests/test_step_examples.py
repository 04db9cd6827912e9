"""The files of examples/steps: against the same step in a loop, and against other formulas."""

import itertools
import math

import numpy as np
import pytest
import scipy.linalg
import scipy.special
import torch
from scipy.special import expit

from scanforge._bench.cases import Case
from scanforge._bench.devices.cuda import Cuda
from scanforge._bench.steps import models
from scanforge._bench.steps.sources import example
from scanforge._bench.steps.tensors import loop, with_gradients

BATCH, LENGTH, WIDTH = 3, 37, 5
LAYER = (BATCH, LENGTH, WIDTH)
SHAPES = {
    **dict.fromkeys(("min-gru", "rg-lru", "sru", "mamba", "rwkv4", "spiking", "delta-rule"), LAYER),
    **dict.fromkeys(("min-gru-packed", "rg-lru-packed"), (3 * LENGTH, WIDTH)),
    **dict.fromkeys(("envelope", "all-pole", "hmm", "viterbi", "kalman"), (BATCH, LENGTH)),
    **dict.fromkeys(("hmm-parallel", "viterbi-parallel", "kalman-parallel"), (BATCH, LENGTH)),
}
IN_BFLOAT16 = ("min-gru-packed", "rg-lru-packed", "mamba", "rwkv4", "delta-rule")


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def assert_close(result, expected, tolerance=1e-11):
    assert result.shape == expected.shape
    assert abs(result - expected).max() <= tolerance * abs(expected).max()


@pytest.mark.parametrize(
    ("name", "dtype"), [(name, "bfloat16" if name in IN_BFLOAT16 else "float32") for name in SHAPES]
)
def test_values_and_gradients_follow_a_loop_in_float64(name, dtype, torch_target):
    has_gradient = models.MODELS[name].cotangent_shape is not None
    method = "gradient" if has_gradient else "throughput"
    case = Case("steps", "scan", dtype, name, SHAPES[name], method=method, model=name)
    device = Cuda()
    device.place = torch_target.device
    inputs = models.inputs_of(device, case)

    def results(function, arrays):
        return with_gradients(case, function)(*arrays) if has_gradient else [function(*arrays)]

    found = results(models.our_call(case), inputs)
    expected = results(models.in_loop(case, loop, torch.cumsum), map(device.widen, inputs))
    assert found[0].dtype == (getattr(torch, dtype) if has_gradient else torch.int64)
    for result, exact in zip(found, expected, strict=True):
        assert_close(result.double(), exact, 2**-8 if result.dtype == torch.bfloat16 else 2e-5)


def test_the_min_gru_forgets_slowly_in_bfloat16(torch_target):
    ones = torch.ones(2 * 4096, WIDTH, dtype=torch.bfloat16, device=torch_target.device)
    final, _ = example("min_gru").min_gru(-7 * ones, ones, offsets=[0, 4096, 8192])
    assert_close(torch_target.numpy(final), np.full((2, WIDTH), 1 - expit(7.0) ** 4096), 1e-4)


def test_the_rg_lru_is_a_weighted_sum_in_each_sequence(kernel_target):
    x, input_gate, recurrence_gate = normal(3, LENGTH, WIDTH)
    rate, offsets = normal(WIDTH) - 3, [0, 20, 20, LENGTH]
    _, result = kernel_target.run(
        example("rg_lru").rg_lru, x, input_gate, recurrence_gate, rate, offsets=offsets
    )
    a = expit(-rate) ** (8 * expit(recurrence_gate))
    terms = np.sqrt(1 - a**2) * expit(input_gate) * x
    expected = [
        sum(terms[s] * a[s + 1 : t + 1].prod(0) for s in range(start, t + 1))
        for start, end in itertools.pairwise(offsets)
        for t in range(start, end)
    ]
    assert_close(result, np.array(expected))


def test_rwkv4_is_a_softmax_also_for_huge_keys(kernel_target):
    (keys, values), (decay, bonus) = normal(2, *LAYER), normal(2, WIDTH)
    keys[1] += 1000
    keys[2] *= 500
    result = kernel_target.run(
        lambda *arrays: example("rwkv4").rwkv4(*arrays)[1], keys, values, decay, bonus
    )
    for t in range(LENGTH):
        logits = keys[:, : t + 1] - np.exp(decay) * np.arange(t - 1, -2, -1)[:, None]
        logits[:, t] = keys[:, t] + bonus
        weights = scipy.special.softmax(logits, axis=1)
        assert_close(result[:, t], (weights * values[:, : t + 1]).sum(1))


def test_the_delta_rule_solves_a_triangular_system(kernel_target):
    queries, keys, values = normal(3, LENGTH, 64) / 8
    rates = expit(normal(LENGTH))
    arrays = (x[None, :, None] for x in (queries, keys, values, rates))
    memory, result = kernel_target.run(example("delta_rule").delta_rule, *arrays)
    system = np.eye(LENGTH) + np.tril(rates[:, None] * keys @ keys.T, -1)
    changes = np.linalg.solve(system, rates[:, None] * values)
    assert_close(result[0, :, 0], np.tril(queries @ keys.T) @ changes)
    assert_close(memory[0, 0], changes.T @ keys)


def test_a_spike_is_0_or_1_and_has_the_slope_of_a_sigmoid(torch_target):
    neuron = example("spiking_neuron").spiking_neuron
    currents, decay = np.full(LAYER, 0.375, np.float32), np.ones(WIDTH, np.float32)
    _, spikes = torch_target.run(neuron, currents, decay)
    np.testing.assert_array_equal(spikes[0, :8, 0], [0, 0, 1, 0, 0, 1, 0, 0])
    slopes = torch_target.gradient(
        lambda x: neuron(x, torch_target.array(decay))[1][:, 0], currents
    )
    assert slopes[0, 0, 0] == pytest.approx(4 * expit(-2.5) * expit(2.5))


def test_the_envelope_rises_and_falls_at_its_two_rates(kernel_target):
    burst = np.repeat([-1.0, 0.0], 20)[None]
    _, levels = kernel_target.run(example("envelope").envelope, burst, 0.5, 0.1)
    rise = 1 - 0.5 ** np.arange(1, 21)
    assert_close(levels[0], np.concatenate([rise, rise[-1] * 0.9 ** np.arange(1, 21)]))


def test_the_all_pole_filter_solves_a_banded_system(kernel_target):
    signal, a = normal(1, LENGTH), 0.1 * normal(1, LENGTH, 16)
    _, result = kernel_target.run(example("all_pole").all_pole, signal, a, np.zeros((1, 16)))
    system = np.eye(LENGTH) + sum(np.diag(a[0, k:, k - 1], -k) for k in range(1, 17))
    assert_close(result[0], np.linalg.solve(system, signal[0]))


@pytest.mark.parametrize("form", ["", "parallel_"], ids=["in order", "parallel"])
def test_a_markov_model_with_impossible_moves_against_all_paths(form, torch_target):
    module, length = example("hidden_markov"), 7
    start, transitions, emissions = normal(3), normal(3, 3), 3 * normal(2, length, 3) - 800
    start[1:] = transitions[0, 2] = transitions[1, 0] = -math.inf
    paths = np.array(list(itertools.product(range(3), repeat=length)))
    moves = start[paths[:, 0]] + transitions[paths[:, :-1], paths[:, 1:]].sum(1)
    scores = moves + emissions[:, np.arange(length), paths].sum(-1)
    model = [torch_target.array(x) for x in (start, transitions)]

    def likelihood(emissions):
        return getattr(module, f"{form}log_likelihoods")(*model, emissions)[:, -1]

    assert_close(torch_target.run(likelihood, emissions), scipy.special.logsumexp(scores, 1))
    posterior = np.tensordot(scipy.special.softmax(scores, 1), np.eye(3)[paths], 1)
    assert_close(torch_target.gradient(likelihood, emissions), posterior)
    path = torch_target.run(getattr(module, f"{form}viterbi"), *model, emissions)
    np.testing.assert_array_equal(path, paths[scores.argmax(1)])


@pytest.mark.parametrize(
    ("form", "outputs"), [("kalman", 1), ("kalman", 3), ("parallel_kalman", 2)]
)
def test_the_kalman_filter_against_statsmodels(form, outputs, kernel_target):
    from statsmodels.tsa.statespace.kalman_filter import KalmanFilter

    roots, mean, H = normal(3, 4, 4), normal(4), normal(outputs, 4)
    F, (Q, covariance) = scipy.linalg.expm(0.2 * roots[0]), roots[1:] @ roots[1:].mT
    R, observations = np.eye(outputs) + 0.3, normal(300, outputs)
    peer = KalmanFilter(
        outputs, 4, design=H, obs_cov=R, transition=F, selection=np.eye(4), state_cov=Q, tolerance=0
    )
    peer.bind(observations)
    peer.initialize_known(F @ mean, F @ covariance @ F.T + Q)
    expected = peer.filter()

    arrays = observations[None, ..., None], F, Q, H, R, mean[None, :, None], covariance[None]
    means, covariances, *likelihoods = kernel_target.run(getattr(example("kalman"), form), *arrays)
    assert_close(means[0, ..., 0], expected.filtered_state.T, 1e-10)
    assert_close(covariances[0], expected.filtered_state_cov.T, 1e-10)
    if form == "kalman":
        assert_close(likelihoods[0][0], expected.llf_obs, 1e-10)
