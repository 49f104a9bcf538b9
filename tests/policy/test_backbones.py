import torch
from hypothesis import given
from hypothesis import strategies as st

from drive_il.policy.backbones import Stem


@given(st.integers(4, 21), st.integers(4, 21), st.booleans())
def test_bfloat16_stem_equals_conv2d(height, width, channels_last):
    """Small integers are exact in bfloat16, so the outputs and gradients must be equal."""
    stem, images = Stem(5), torch.randint(-1, 2, (2, 3, height, width)).float()
    for parameter in stem.parameters():
        parameter.data = torch.randint_like(parameter, -1, 2)
    expected = torch.nn.functional.conv2d(images, stem.weight, stem.bias, stride=4)
    if channels_last:
        images = images.contiguous(memory_format=torch.channels_last)
    with torch.autocast("cpu", torch.bfloat16):
        actual = stem(images.bfloat16())
    output_grad = torch.randint_like(expected, -1, 2)
    assert torch.equal(actual.float(), expected)
    gradients = (torch.autograd.grad(y, stem.weight, output_grad)[0] for y in (actual, expected))
    assert torch.equal(*gradients)
