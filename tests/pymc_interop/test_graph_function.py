import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.compile.mode import Mode

from bayesdyad.pymc_interop.graph_function import GraphFunction

INDEX = np.array([2, 0, 0, 1])
EXPRESSIONS = {
    "small integers": lambda m, v, x: pt.exp(pt.constant(11, dtype="int8")) * 1e-4 * v[INDEX] + pt.add(x, x, x) ** v[0],
    "no NumPy name": lambda m, v, x: pt.softplus(v[INDEX] * x) + pt.clip(v[0] * x, -1, 1) + pt.log1mexp(-x * v[1] ** 2),
    "two indices": lambda m, v, x: m[INDEX, INDEX % 2] + m.T[1][INDEX] + m.reshape((-1,))[1:5],
    "random walk": lambda m, v, x: pt.concatenate([v[:, None], m], axis=1).cumsum(axis=1)[INDEX, 2],
    "products": lambda m, v, x: pt.tanh(pt.stack([x, x**2], axis=1) @ m.T) @ v + pt.einsum("ij,i->", m, v),
    "reductions": lambda m, v, x: pt.special.softmax(m, axis=0).max() + pt.logsumexp(v) - v.std() * pt.ones_like(x),
    "drawn index": lambda m, v, x: m[pt.argmax(v), 0] * x + pt.zeros(x.shape)[:3].set(v) + pt.switch(x > 1, v[0], 0),
    "linear algebra": lambda m, v, x: (pt.linalg.cholesky(m @ m.T + pt.eye(3)) @ v)[INDEX],
    "no draws": lambda m, v, x: pt.log(x),
}


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_it_agrees_with_pytensor_at_each_draw(name, rng):
    m, v, x = pt.dmatrix(), pt.dvector(), pt.dvector()
    output = EXPRESSIONS[name](m, v, x)
    matrices, vectors, features = rng.normal(size=(5, 3, 2)), rng.normal(size=(5, 3)), rng.uniform(0.5, 2, 4)
    [found] = GraphFunction([output], [m, v, x]).evaluate_draws(5, {m: matrices, v: vectors}, {x: features})
    function = pytensor.function([m, v, x], output, mode=Mode("py", None), on_unused_input="ignore")
    np.testing.assert_allclose(found, [function(*draw, features) for draw in zip(matrices, vectors, strict=True)], 1e-6)
