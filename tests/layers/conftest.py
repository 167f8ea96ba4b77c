import pytest

from tffair.layers import onednn


@pytest.fixture
def with_onednn(monkeypatch):
    """Layers take the forms for a Zen 4, on any processor. The test may change the set of instructions."""
    instructions = {"avx2", "avx512_bf16"}
    monkeypatch.setattr(onednn, "instructions", lambda: instructions)
    return instructions
