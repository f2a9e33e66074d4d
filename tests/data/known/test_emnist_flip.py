import torch

from unskew.data.images import augment


def test_a_vertical_flip_of_upright_images_is_a_mirroring_of_stored_ones():
    stored = torch.arange(96.0).view(8, 1, 3, 4)
    theirs = augment(stored, ["flip"], torch.Generator().manual_seed(0))
    ours = augment(stored.mT, ["vertical-flip"], torch.Generator().manual_seed(0))
    assert torch.equal(ours.mT, theirs) and not torch.equal(theirs, stored)
