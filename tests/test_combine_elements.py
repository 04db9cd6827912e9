"""`associative_scan` with core dimensions and arrays from outside, and all its gradients."""

import functools
import itertools

import numpy as np
import pytest
import torch
from combines import bound, run, runs_in_order
from torch.autograd import gradcheck, gradgradcheck

import scanforge as sf

M = sf.math
# Too short to cut, cut evenly, and cut with padding.
SHORT, EVEN, ODD = 9, 72, 67


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.fixture(autouse=True)
def _cuts_of_short_lines(monkeypatch):
    monkeypatch.setattr("scanforge._derivatives.combine._LEAST_OPERATIONS", 0)


def affine(earlier, later):
    return earlier[0] * later[0], earlier[1] * later[0] + later[1]


def affine_maps(earlier, later):
    return later[0] @ earlier[0], later[0] @ earlier[1] + later[1]


def product(earlier, later):
    return later @ earlier


def log_product(earlier, later):
    return M.logsumexp(earlier[:, :, None] + later[None], 1)


def line(combine, xs, identity, initial, keeps, bounds, *, reverse=False, **options):
    """The plain loop along one line of tensors: the values, and each segment's final value."""
    values, finals = {}, []
    for segment, ends in enumerate(itertools.pairwise(bounds)):
        state = initial(segment)
        for t in range(*ends)[:: -1 if reverse else 1]:
            before, x = state, tuple(part[t] for part in xs)
            if keeps[t]:
                state = x if state is None else combine(state, x)
            is_exclusive = options.get("exclusive") or options.get("include_initial")
            values[t] = (before if is_exclusive else state) or identity
        finals.append(state or identity)
    if options.get("include_initial"):
        values[-1 if reverse else len(keeps)] = finals[0]
    return [values[t] for t in sorted(values)], finals


def loop(combine, xs, identity, initial=None, where=None, segments=None, offsets=None, **options):
    """For a tuple of tensors of [batch, time, ...]. The results are flat."""
    batch, length = xs[-1].shape[:2]
    xs = [x.expand(batch, length, *x.shape[2:]) for x in xs]
    identity = tuple(
        torch.as_tensor(i, dtype=x.dtype).expand_as(x[0, 0])
        for i, x in zip(identity, xs, strict=True)
    )
    bounds = offsets or [0, length]
    if segments is not None:
        bounds = [0, *np.flatnonzero(np.diff(segments)) + 1, length]
    rows = []
    for b in range(batch):

        def start(segment, b=b):
            return initial and tuple(x[b, segment] if offsets else x[b] for x in initial)

        keeps = [True] * length if where is None else where[b]
        rows.append(line(combine, [x[b] for x in xs], identity, start, keeps, bounds, **options))
    values, finals = (
        [
            torch.stack([torch.stack([s[n] for s in row[part]]) for row in rows])
            for n in range(len(xs))
        ]
        for part in range(2)
    )
    finals = finals if offsets else [final[:, 0] for final in finals]
    return values + finals if options.get("return_final") else values


def ours(combine, xs, array, **options):
    options = {k: array(v) if isinstance(v, np.ndarray) else v for k, v in options.items()}
    results = sf.associative_scan(combine, tuple(xs), 1, **options)
    return [*results[0], *results[1]] if options.get("return_final") else list(results)


def cases(length):
    """Options, and whether they come with `initial`."""
    where = np.arange(2 * length).reshape(2, length) % 7 > 1
    where[1, : length // 2] = False
    ids, offsets = np.arange(length) // 5 % 4 // 3, [0, 3, 3, length - 2, length]
    return {
        "plain": ({"return_final": True}, False),
        "initial": ({"reverse": True, "include_initial": True, "return_final": True}, True),
        "where": ({"where": where, "exclusive": True, "return_final": True}, False),
        "segments": ({"segments": ids, "where": where, "reverse": True}, False),
        "restarts": ({"segments": ids}, True),
        "offsets": ({"offsets": offsets, "exclusive": True, "return_final": True}, True),
    }


def problem(kind, length, case):
    """Arrays, and from these the arguments of a scan."""
    rng, (options, has_initial) = np.random.default_rng(0), cases(length)[case]
    cores = [(), ()] if kind == "scalars" else [(2, 2), (2,)]
    starts = (2, 4) if "offsets" in options else (2,)
    shapes = [(1, length, *cores[0]), (2, length, *cores[1])]
    shapes += [(*starts, *core) for core in cores] * has_initial
    arrays = [rng.uniform(-0.8, 0.8, shape) for shape in shapes]
    combine, identity = (affine, (1, 0)) if kind == "scalars" else (affine_maps, (np.eye(2), 0))

    def scan(function, *arrays, **more):
        if function is not loop:
            more["core_ndim"] = tuple(map(len, cores))
        initial = tuple(arrays[2:]) or None
        return function(combine, arrays[:2], identity=identity, initial=initial, **options, **more)

    return arrays, scan


def loss(results):
    return sum(((result + 1) ** 2).sum() for result in results)


def expected_of(arrays, scan):
    leaves = [torch.tensor(x, requires_grad=True) for x in arrays]
    results = scan(loop, *leaves)
    return [x.detach().numpy() for x in (*results, *torch.autograd.grad(loss(results), leaves))]


def assert_all_close(found, expected):
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(one, other, 1e-10, 1e-10, strict=True)


@pytest.mark.parametrize(
    ("kind", "length", "case"),
    [
        *(("scalars", ODD, case) for case in ("initial", "where", "offsets")),
        *(("matrices", ODD, case) for case in ("initial", "segments", "offsets")),
        *(slow("scalars", ODD, case) for case in ("plain", "segments", "restarts")),
        *(slow("matrices", ODD, case) for case in ("plain", "where", "restarts")),
        ("scalars", SHORT, "initial"),
        slow("matrices", SHORT, "offsets"),
        ("matrices", EVEN, "plain"),
    ],
)
def test_values_and_gradients_are_the_loops(torch_target, kind, length, case):
    arrays, scan = problem(kind, length, case)
    leaves = list(map(torch_target.variable, arrays))
    results = scan(ours, *leaves, array=torch_target.array)
    found = [*results, *torch.autograd.grad(loss(results), leaves)]
    assert_all_close(map(torch_target.numpy, found), expected_of(arrays, scan))
    assert all(result.is_contiguous() for result in results)
    with torch.no_grad():
        assert all(map(torch.equal, results, scan(ours, *leaves, array=torch_target.array)))


@pytest.mark.parametrize(
    ("combine", "first", "options"),
    [
        pytest.param(log_product, (1, 8), {"exclusive": True}, marks=pytest.mark.emulated),
        (product, (8, 1), {"reverse": True, "where": np.arange(2 * ODD).reshape(2, -1) % 5 > 0}),
        slow(product, (1, 8), {}),  # whose rows do not stay equal
        slow(log_product, (1, 1), {"segments": np.arange(ODD) // 30}),
    ],
)
def test_an_initial_element_that_repeats(torch_target, combine, first, options):
    rng = np.random.default_rng(0)
    arrays = [rng.uniform(0, 0.25, shape) for shape in ((2, ODD, 8, 8), (2, *first))]

    def scan(function, x, initial, **more):
        initial = initial.expand(2, 8, 8) if function is loop else initial
        more |= {"identity": (0,), "initial": (initial,), **options}
        return function(lambda p, q: (combine(*p, *q),), (x,), **more)

    leaves = list(map(torch_target.variable, arrays))
    results = scan(ours, *leaves, array=torch_target.array, core_ndim=2, assume_associative=True)
    found = [*results, *torch.autograd.grad(loss(results), leaves)]
    assert_all_close(map(torch_target.numpy, found), expected_of(arrays, scan))


def test_a_cpu_takes_a_vector_through_matrices_in_order():
    """That is an eighth of the work. Any other grouping would round these sums differently."""

    def max_product(earlier, later):
        return M.max(earlier[:, :, None] + later[None], 1)

    x = np.random.default_rng(0).normal(size=(EVEN, 8, 8))
    options = {"identity": 0, "core_ndim": 2, "assume_associative": True}
    found = sf.associative_scan(max_product, x, initial=x[0, 0], **options)
    _, *rows = itertools.accumulate(x, max_product, initial=x[0, :1])
    np.testing.assert_array_equal(found, np.broadcast_to(rows, x.shape))


def test_every_library_has_the_values(library_target):
    arrays, scan = problem("matrices", ODD, "where")
    results = scan(ours, *map(library_target.array, arrays), array=library_target.array)
    assert_all_close(map(library_target.numpy, results), expected_of(arrays, scan)[:4])


@pytest.mark.parametrize("case", cases(SHORT))
def test_dask(case):
    lazy = pytest.importorskip("dask.array").from_array
    arrays, scan = problem("matrices", SHORT, case)
    results = scan(
        ours, *(lazy(x, chunks=(1, 4, 1, 1)[: x.ndim]) for x in arrays), array=np.asarray
    )
    expected = expected_of(arrays, scan)[: len(results)]
    assert_all_close([result.compute(scheduler="sync") for result in results], expected)


@pytest.mark.slow
def test_second_order(torch_target):
    def scan(x):
        return sf.associative_scan(lambda p, q: p + q + 1j * p * q, x, identity=0)

    x = np.random.default_rng(0).normal(size=(EVEN, 2)) @ [0.1, 0.1j]
    leaves = [torch_target.variable(x)]
    assert gradcheck(scan, leaves, fast_mode=True, check_forward_ad=True)
    assert gradgradcheck(scan, leaves, fast_mode=True, check_fwd_over_rev=True)


@pytest.mark.parametrize("kind", ["scalars", slow("matrices")])
def test_jax_derivatives(kind):
    jax = pytest.importorskip("jax")
    arrays, scan = problem(kind, ODD, "initial")

    def total(*arrays):
        return loss(scan(ours, *arrays, array=None))

    with jax.enable_x64(True):
        batch = [np.stack([x, x]) for x in arrays]
        gradients = [g[1] for g in jax.jit(jax.vmap(jax.grad(total, range(4))))(*batch)]
        slope = jax.jvp(total, arrays, arrays)[1]
    assert_all_close(map(np.asarray, gradients), expected := expected_of(arrays, scan)[-4:])
    assert slope == pytest.approx(sum(map(np.vdot, expected, arrays)), rel=1e-10)


@pytest.mark.parametrize("kind", ["scalars", "matrices"])
def test_paddle_gradients(kind):
    paddle = pytest.importorskip("paddle")
    arrays, scan = problem(kind, ODD, "initial")
    leaves = [paddle.to_tensor(x, stop_gradient=False) for x in arrays]
    gradients = paddle.grad(loss(scan(ours, *leaves, array=None)), leaves)
    assert_all_close([g.numpy() for g in gradients], expected_of(arrays, scan)[-4:])


def test_arrays_from_outside_and_an_identity_get_gradients(torch_target):
    """A temperature for each channel."""
    rng = np.random.default_rng(0)
    arrays = rng.normal(size=(2, EVEN, 3)), rng.uniform(1, 2, 3), np.array(-5.0)
    x, heat, lowest = leaves = list(map(torch_target.variable, arrays))

    def soft_maximum(p, q):
        return M.logaddexp(p / heat, q / heat) * heat

    found = sf.associative_scan(soft_maximum, x, 1, identity=lowest, exclusive=True)
    expected = (x / heat).logcumsumexp(1)[:, :-1] * heat
    expected = torch.cat([lowest.expand(2, 1, 3), expected], 1)
    both = ([y, *torch.autograd.grad(loss([y]), leaves)] for y in (found, expected))
    assert_all_close(*(list(map(torch_target.numpy, group)) for group in both))


def test_a_combine_that_is_not_associative_has_the_loops_gradient(torch_target):
    def combine(h, x):
        return (M.tanh(h[0] + x[0]),)

    x = np.random.default_rng(0).normal(size=(2, EVEN))
    leaf = torch_target.variable(x)
    (y,) = ours(combine, [leaf], None, identity=(0,))
    found = [y, *torch.autograd.grad(loss([y]), leaf)]
    expected = expected_of([x], lambda _, x: loop(combine, [x], (0,)))
    assert_all_close(map(torch_target.numpy, found), expected)


def test_a_bfloat16_gradient_is_rounded_once(torch_target):
    """Within a chunk and beyond it, the weights nearly cancel."""
    x = torch.ones(EVEN, dtype=torch.bfloat16, device=torch_target.device, requires_grad=True)
    weights = torch.zeros_like(x)
    weights[[1, 2, -1]] = torch.tensor([512.0, 1, -512]).to(weights)
    sf.associative_scan(lambda p, q: p + q, x, identity=0).backward(weights)
    assert x.grad[:2].tolist() == [1, 1]


def test_a_stopped_gradient_is_the_loops(torch_target):
    def leaky(p, q):
        return 0.5 * p + M.stop_gradient(0.5 * p) + q

    def last(x):
        return sf.associative_scan(leaky, x, identity=0)[-1]

    gradient = torch_target.gradient(last, np.ones(EVEN))
    np.testing.assert_array_equal(gradient, 0.5 ** np.arange(EVEN)[::-1])


def test_a_product_of_log_matrices(kernel_target):
    xs = np.random.default_rng(0).normal(size=(EVEN, 16, 16)).astype("float32")
    xs[:, 3] = xs[:, :, 5] = -np.inf
    found = run(kernel_target, log_product, xs, identity=0, core_ndim=2)
    expected = list(itertools.accumulate(np.exp(xs.astype(float)), np.matmul))
    with np.errstate(divide="ignore"):
        np.testing.assert_allclose(found, np.log(expected), 1e-6, 1e-5)


def test_float32_matrices_multiply_in_float64(library_target):
    """Their powers are ill-conditioned, and a chunk's total overflows float32."""
    matrix = np.array([[1.9999, -0.99990004], [1, 0]], "float32")
    xs = np.tile(matrix, (10_000, 1, 1))
    xs[[0, 100, 101, 250]] *= np.float32([2**-100, 2**100, 2**100, 2**-100])[:, None, None]
    expected = np.array(list(itertools.accumulate(xs.astype(float), product)))
    found = run(library_target, product, xs, identity=np.eye(2), core_ndim=2)
    np.testing.assert_allclose(found[-1000:], expected[-1000:], 0, 1e-5 * abs(expected[-1]).max())


def test_jax_hands_on_float64_that_it_lacks():
    jax = pytest.importorskip("jax")
    xs = np.tile(np.float32([[1.999, -0.999001], [1, 0]]), (1024, 1, 1))

    def scan(xs):
        return sf.associative_scan(product, xs, identity=0, core_ndim=2)

    with jax.enable_x64(False):
        found, pull = jax.vjp(scan, jax.numpy.asarray(xs))
        (gradient,) = pull(jax.numpy.ones_like(found))
    leaf = torch.tensor(xs, requires_grad=True)
    np.testing.assert_array_equal(found, scan(xs), strict=True)
    np.testing.assert_allclose(gradient, torch.autograd.grad(scan(leaf).sum(), leaf)[0], 1e-3)


def test_integers_and_a_lines_independence_of_its_batch(kernel_target):
    rng = np.random.default_rng(0)
    scan = functools.partial(run, kernel_target, product, axis=1, identity=0, core_ndim=2)
    xs = rng.integers(-9, 9, (3, ODD, 1, 1))
    np.testing.assert_array_equal(scan(xs), xs.cumprod(1), strict=True)
    xs = rng.normal(size=(3, ODD, 2, 2))
    np.testing.assert_array_equal(scan(xs)[1:2], scan(xs[1:2]))


def test_out_dtype_and_empty_lines():
    xs = np.full((5, 2, 2), 1.0004)
    out = np.zeros((2, 2, 5), "float16").T
    sf.associative_scan(product, xs, identity=0, core_ndim=2, dtype="float16", out=out)
    assert out[:, 0, 0].tolist() == [1, 2, 4, 8, 16]
    options = {"identity": [[1, 0], [0, 1]], "core_ndim": 2, "return_final": True}
    values, final = sf.associative_scan(product, xs[:0], **options)
    assert (values.shape, final.tolist()) == ((0, 2, 2), [[1, 0], [0, 1]])
    sf.associative_scan(product, xs, identity=0, core_ndim=2, out=xs)
    assert xs[-1, 0, 0] == pytest.approx(16 * 1.0004**5)


def scalar_maps(earlier, later):
    """`affine_maps`, with a slot for each number."""
    p, q, dims = earlier, later, range(5)
    matrix = (sum(q[5 * i + k] * p[5 * k + j] for k in dims) for i in dims for j in dims)
    return *matrix, *(sum(q[5 * i + k] * p[25 + k] for k in dims) + q[25 + i] for i in dims)


def test_many_scalars_run_as_matrices(torch_target):
    assert bound(scalar_maps, "float64 " * 30).request.operator.is_walked
    rng, identity = np.random.default_rng(0), (*np.eye(5).flat, *[0] * 5)
    arrays = [rng.uniform(-0.4, 0.4, (1 + n % 2, ODD)) for n in range(30)]
    options = {"identity": identity, "include_initial": True, "return_final": True}
    leaves = list(map(torch_target.variable, arrays))
    results = ours(scalar_maps, leaves, None, **options)
    found = [*results, *torch.autograd.grad(loss(results), leaves)]

    def scan(_, *xs):
        entries = torch.stack(torch.broadcast_tensors(*xs), -1)
        maps = entries[..., :25].unflatten(-1, (5, 5)), entries[..., 25:]
        y, z, *finals = loop(affine_maps, maps, **options | {"identity": (np.eye(5), 0)})
        return [x for a, b in ((y, z), finals) for x in (*a.flatten(-2).unbind(-1), *b.unbind(-1))]

    assert_all_close(map(torch_target.numpy, found), expected_of(arrays, scan))


def test_many_scalars_with_constants_of_their_own(library_target):
    def shifted(p, q):
        return tuple(a + b + n for n, (a, b) in enumerate(zip(p, q, strict=True)))

    xs = tuple(np.arange(SHORT) * n for n in range(30))
    found = run(library_target, shifted, xs, identity=(0,) * 30, initial=(1, np.array(2)) * 15)
    expected = np.cumsum(xs + np.arange(30)[:, None], 1) + np.tile([[1], [2]], (15, 1))
    np.testing.assert_array_equal(found, expected, strict=True)


def test_scalars_without_a_form_keep_their_own_schedule():
    def shuffled(p, q):
        return tuple(p[n] + q[n * 7 % 30] for n in range(30))

    assert not bound(shuffled, "float32 " * 30).request.operator.is_walked


TABLE = np.zeros((2, 2, 2))
TABLE[0, 0, 0] = TABLE[1, 0, 1] = TABLE[1, 1, 0] = 1


@pytest.mark.parametrize(
    ("combine", "core", "in_order"),
    [
        (product, (4, 4), False),
        (log_product, (5, 5), False),
        (lambda p, q: M.max(p[:, :, None] + q[None], 1), (5, 5), False),
        (lambda p, q: M.min(p[:, :, None] + q[None], 1), (5, 5), False),
        (lambda p, q: TABLE @ p @ q, (2,), False),
        (lambda p, q: (TABLE + 0.5 * TABLE[::-1, ::-1]) @ p @ q, (2,), True),
        (lambda p, q: (q @ p).T, (3, 3), True),
        (lambda p, q: log_product(p, q.T), (3, 3), True),
        (lambda p, q: M.maximum(log_product(p, q), p + q), (3, 3), True),
        (lambda p, q: M.logaddexp(p, M.maximum(p, q)), (2,), True),
    ],
)
def test_the_verdict(combine, core, in_order):
    assert runs_in_order(combine, "float64", core) == in_order


def test_a_tensor_from_outside_may_become_anything(torch_target):
    """At 1 this combine is a sum, but its derivative by the weight is not that of a tree."""
    weight = torch_target.variable(np.array(1.0))
    x = torch_target.array(np.ones(EVEN))
    sf.associative_scan(lambda p, q: weight * p + q, x, identity=0)[-1].backward()
    assert weight.grad == sum(range(EVEN))


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"core_ndim": 4}, ValueError, r"core_ndim is 4 for xs, which has only the shape"),
        ({"core_ndim": 3}, ValueError, "leaves none to scan along"),
        ({"core_ndim": -1}, ValueError, "must not be negative"),
        ({"core_ndim": 2.0}, TypeError, "core_ndim must be an integer"),
        ({"axis": 1}, ValueError, "axis 1 is out of bounds"),
        ({"identity": np.eye(3)}, ValueError, r"identity has shape \(3, 3\).*element"),
        ({"initial": np.eye(3)}, ValueError, r"initial has shape \(3, 3\).*\(2, 2\)"),
        ({"xs": np.ones((5, 0, 0))}, ValueError, "elements are empty"),
        ({"xs": np.ones((1, 33, 33))}, ValueError, "1,089 numbers, but the limit is 1,024"),
        ({"combine": lambda p, q: p[:, :, None] * q}, TypeError, r"returned the shape \(2, 2, 2\)"),
        ({"combine": lambda p, q: p + np.ones((7, 1, 1))}, ValueError, r"dimensions \(7,\)"),
    ],
)
def test_refusals(changes, error, message):
    options = {
        "combine": product,
        "xs": np.ones((5, 2, 2)),
        "identity": 0,
        "core_ndim": 2,
    } | changes
    with pytest.raises(error, match=message):
        sf.associative_scan(options.pop("combine"), options.pop("xs"), **options)
