import pytest
import random_programs


@pytest.mark.parametrize("seed", range(100))
def test_graph(seed, numpy_backend):
    random_programs.check(seed)


@pytest.mark.parametrize("seed", range(100, 108))
def test_kernels(seed, backend):
    random_programs.check(seed)
