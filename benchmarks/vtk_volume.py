"""A Stoker scene under VTK's CPU ray caster, set up to be as fast as a fair picture allows.

VTK needs a dense grid, so leaves are spread over voxels of the finest side in use. It takes one
sample for each voxel's length, with no interpolation or shading, and skips empty voxels.
Opacity and grey share one scalar, which is its fastest path; with two components it drops parts
of the scene.
"""

import math
import os

import numpy as np

os.environ.setdefault("VTK_DEFAULT_OPENGL_WINDOW", "vtkEGLRenderWindow")

import vtkmodules.vtkRenderingOpenGL2
import vtkmodules.vtkRenderingVolumeOpenGL2  # noqa: F401
from vtkmodules.util.numpy_support import numpy_to_vtk, vtk_to_numpy
from vtkmodules.vtkCommonCore import vtkUnsignedCharArray
from vtkmodules.vtkCommonDataModel import vtkImageData, vtkPiecewiseFunction
from vtkmodules.vtkRenderingCore import vtkRenderer, vtkRenderWindow, vtkVolume
from vtkmodules.vtkRenderingVolume import vtkFixedPointVolumeRayCastMapper

# VTK's tables hold 15 bits: 7 for the opacity, above 8 for the grey.
_OPACITY_STEPS = 127
_CODES = np.arange(256 * (_OPACITY_STEPS + 1))


class VtkRenderer:
    """Renders cameras from `Camera.look_at`, all of one size, on black."""

    def __init__(self, scene, width, height, threads):
        voxels, side = _voxelise(scene)
        grid = vtkImageData()
        grid.SetDimensions(*voxels.shape[::-1])
        # VTK's world is measured in voxels.
        self._origin, self._side = scene.lower, side
        grid.GetPointData().SetScalars(numpy_to_vtk(voxels.ravel(), deep=True))

        mapper = vtkFixedPointVolumeRayCastMapper()
        mapper.SetInputData(grid)
        mapper.SetNumberOfThreads(threads)
        mapper.AutoAdjustSampleDistancesOff()
        mapper.IntermixIntersectingGeometryOff()
        mapper.SetImageSampleDistance(1)
        mapper.SetSampleDistance(1)

        volume = vtkVolume()
        volume.SetMapper(mapper)
        look = volume.GetProperty()
        look.SetInterpolationTypeToNearest()
        look.SetColor(_table(_CODES % 256 / 255))
        look.SetScalarOpacity(_table(_CODES // 256 / _OPACITY_STEPS))
        look.SetScalarOpacityUnitDistance(1)

        self._renderer = vtkRenderer()
        self._renderer.AddVolume(volume)
        self._window = vtkRenderWindow()
        self._window.SetOffScreenRendering(True)
        self._window.SetMultiSamples(0)
        self._window.SetSize(width, height)
        self._window.AddRenderer(self._renderer)

    def draw(self, camera):
        eye = self._renderer.GetActiveCamera()
        position = (camera.centre - self._origin) / self._side
        eye.SetPosition(*position)
        eye.SetFocalPoint(*(position + camera.R[2] * np.linalg.norm(position)))
        eye.SetViewUp(*-camera.R[1])
        eye.SetViewAngle(2 * math.degrees(math.atan(camera.height / 2 / camera.K[1, 1])))
        eye.SetClippingRange(1, 2 * np.linalg.norm(position) + 1000)
        self._window.Render()

    def picture(self):
        """What was drawn last, as grey values."""
        width, height = self._window.GetSize()
        pixels = vtkUnsignedCharArray()
        self._window.GetPixelData(0, 0, width - 1, height - 1, 1, pixels, 0)
        return vtk_to_numpy(pixels).reshape(height, width, 3)[::-1, :, 0] / 255


def _table(values):
    function = vtkPiecewiseFunction()
    function.BuildFunctionFromTable(0, len(values) - 1, len(values), values)
    return function


def _voxelise(scene):
    """The code of each voxel, indexed by z, y and x; and the voxels' side."""
    all_leaves = [scene.leaves(block) for block in scene.blocks]
    side = min(leaves.side.min() for leaves in all_leaves)
    shape = np.rint((scene.upper - scene.lower) / side).astype(int)
    voxels = np.zeros(shape[::-1], np.uint16)
    for leaves in all_leaves:
        opacity = -np.expm1(-leaves.density * side)
        values = 256 * np.rint(_OPACITY_STEPS * opacity) + np.rint(
            255 * leaves.intensity.clip(0, 1)
        )
        corners = np.rint((leaves.centre - leaves.side[:, None] / 2 - scene.lower) / side)
        spans = np.rint(leaves.side / side).astype(int)
        for span in np.unique(spans):
            x, y, z = (corners[spans == span] // span).astype(int).T
            nz, ny, nx = shape[::-1] // span
            cubes = voxels.reshape(nz, span, ny, span, nx, span)
            cubes[z, :, y, :, x, :] = values[spans == span, None, None, None]
    return voxels, side
