"""These tests import the installed package. .ci/python builds, installs and runs them."""

from collections.abc import Iterator
from pathlib import Path

import pytest
from ranks import Team


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--vgpu-run", type=Path, help="runs the CUDA tests on virtual GPUs")


@pytest.fixture(scope="module")
def team() -> Iterator[Team]:
    with Team(3, "cpu") as ranks:
        yield ranks
