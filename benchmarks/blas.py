"""Gradients whose cost is matrix products."""

from functools import partial

from .workload import gradient_workload, normal

blas_workload = partial(gradient_workload, value=False)


def network(scale):
    n, d, hidden, out = round(1024 * scale), 784, 512, 10

    def loss(xp, W1, b1, W2, b2, X, Y):
        return xp.mean((xp.tanh(X @ W1 + b1) @ W2 + b2 - Y) ** 2)

    W1, b1, W2, b2, X, Y = normal((d, hidden), hidden, (hidden, out), out, (n, d), (n, out))
    args = W1 / d**0.5, b1, W2 / hidden**0.5, b2, X, Y
    return blas_workload(loss, args, (0, 1, 2, 3), operations=n * hidden * (4 * d + 6 * out))


def attention(scale):
    n, d, heads = round(512 * scale**0.5), 256, 4

    def loss(xp, Wq, Wk, Wv, Wo, X, Y):
        q, k, v = ((X @ W).reshape(n, heads, -1).swapaxes(0, 1) for W in (Wq, Wk, Wv))
        scores = q @ k.swapaxes(1, 2) / (d / heads) ** 0.5
        weights = xp.exp(scores - xp.amax(scores, axis=-1, keepdims=True))
        mixed = weights / xp.sum(weights, axis=-1, keepdims=True) @ v
        return xp.mean((mixed.swapaxes(0, 1).reshape(n, d) @ Wo - Y) ** 2)

    W, X, Y = normal((4, d, d), (n, d), (n, d))
    args = *(W / d**0.5), X, Y
    return blas_workload(loss, args, (0, 1, 2, 3), operations=18 * n * d * d + 12 * n * n * d)


def convolution(scale):
    """By the filter and by the image, as for an inner layer."""
    batch, into, out, side = max(1, round(16 * scale)), 56, 28, 28

    def loss(xp, W, X, Y):
        padded = xp.pad(X, ((0, 0), (0, 0), (1, 1), (1, 1)))
        result = sum(
            xp.einsum("oc,nchw->nohw", W[:, :, i, j], padded[:, :, i : i + side, j : j + side])
            for i in range(3)
            for j in range(3)
        )
        return xp.mean((result - Y) ** 2)

    def with_lax(xp, W, X, Y):
        from jax import lax

        return xp.mean((lax.conv(X, W, (1, 1), "SAME") - Y) ** 2)

    def with_torch(torch, W, X, Y):
        return torch.mean((torch.nn.functional.conv2d(X, W, padding=1) - Y) ** 2)

    args = tuple(normal((out, into, 3, 3), (batch, into, side, side), (batch, out, side, side)))
    operations = 6 * 9 * batch * into * out * side**2
    return blas_workload(
        loss, args, (0, 1), operations=operations, jax_conv=with_lax, torch=with_torch
    )


WORKLOADS = [network, attention, convolution]
