import json

import pytest


@pytest.fixture
def save(tmp_path):
    """Writes bytes, text, or records as JSON Lines, and returns the path."""

    def save(content, name="own.jsonl"):
        if isinstance(content, list):
            content = "".join(json.dumps(record) + "\n" for record in content)
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return str(path)

    return save
