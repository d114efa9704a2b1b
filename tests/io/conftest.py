import pytest

import bayesdyad as bd


@pytest.fixture
def read(tmp_path):
    def read(content, name="file.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return bd.read(tmp_path / name, **options)

    return read
