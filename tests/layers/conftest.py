import pytest

from tffair.layers import onednn


@pytest.fixture
def with_onednn(monkeypatch, request):
    """Layers take the forms for a Zen 4, on any processor. The test may change the set of instructions.

    Cases with "bfloat16" in their id are skipped where its sums would be rounded at every term.
    """
    case = request.node.name.partition("[")[2]
    if "bfloat16" in case and "avx512_bf16" not in onednn.instructions():
        pytest.skip("oneDNN has no bfloat16 kernels here")
    instructions = {"avx2", "avx512_bf16"}
    monkeypatch.setattr(onednn, "instructions", lambda: instructions)
    return instructions
