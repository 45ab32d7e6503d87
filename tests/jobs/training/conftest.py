import pytest

from tests.examples import write_steps


@pytest.fixture(scope="package")
def steps_file(tmp_path_factory):
    return write_steps(tmp_path_factory.mktemp("examples"))
