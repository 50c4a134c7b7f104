"""The affine warp that other kernels call."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage

from stoker import transforms as T
from stoker.transforms.warps.affine import DEVICE_SOURCES, affine_warp
from stoker.transforms.warps.resample import LINEAR
from tests.transforms.support import apply, samples

MATRIX, FILLS = (0.9137, 0.3313, 1.2719, -0.4111, 1.1353, -2.1931), (0.25, 0.5, 2.0)
warp_affine = affine_warp(LINEAR)


class Skew(T.KernelTransform):
    device_passes = 2
    device_source = (
        *DEVICE_SOURCES,
        """
        FUNCTION void apply(GLOBAL REAL *sample, GLOBAL const REAL *p, uint64_t key,
                            GLOBAL REAL *scratch, int pass) {
            const float matrix[6] = {p[0], p[1], p[2], p[3], p[4], p[5]};
            if (pass == 0) warp_affine(scratch, sample, matrix, (int)p[6], p + 7, 0, p);
            else FOR_EACH(i, SIZE) sample[i] = scratch[i];
        }
        """,
    )

    def __init__(self, order):
        self.order = order

    def parameters(self, field):
        return *MATRIX, self.order, *FILLS

    def scratch_size(self, field):
        return int(np.prod(field.shape))

    @staticmethod
    def kernel(sample, p, key, scratch):
        warp_affine(scratch, sample, p, p[6] > 0, p[7:], False, p)
        values = sample.ravel()
        for i in range(len(values)):
            values[i] = scratch[i]


@pytest.mark.parametrize("order", [0, 1])
def test_it_equals_scipy(device, order):
    batch = samples((2, 3, 13, 37), "f4", 2)
    rows = np.reshape(MATRIX, (2, 3))[::-1]
    centre = (np.array(batch.shape[-2:]) - 1) / 2
    offset = rows[:, 2] + centre - rows[:, 1::-1] @ centre
    found = apply([Skew(order)], batch, device)
    for at in np.ndindex(batch.shape[:3]):
        expected = ndimage.affine_transform(
            batch[at], rows[:, 1::-1], offset, order=order, mode="grid-constant", cval=FILLS[at[2]]
        )
        assert_allclose(found[at], expected, atol=2e-5)
