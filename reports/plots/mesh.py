"""The cells of a map, which a PDF, SVG or EPS file holds as one image at print resolution, whatever its `dpi`."""

from typing import Any

import numpy as np
from matplotlib.artist import allow_rasterization
from matplotlib.collections import QuadMesh
from matplotlib.image import AxesImage
from matplotlib.transforms import Affine2D

PRINT_PPI = 600
_MAX_PIXELS = 2400  # per axis, unless it has more cells


class CellMesh(QuadMesh):
    """A mesh that vector formats store as an image: as vectors it would open slowly, and show seams between cells."""

    def __init__(self, x_edges: Any, y_edges: Any, values: Any, **options: Any) -> None:
        corners = np.stack(np.meshgrid(x_edges, y_edges), axis=-1)
        super().__init__(corners, antialiased=False, edgecolors="none", linewidth=0, snap=True, **options)
        self.set_array(np.ma.masked_invalid(values))

    @allow_rasterization  # type: ignore[untyped-decorator]
    def draw(self, renderer: Any) -> None:
        if not renderer.option_scale_image():
            return super().draw(renderer)
        ax: Any = self.axes
        layers = [mesh for mesh in ax.collections if isinstance(mesh, CellMesh) and mesh.get_visible()]
        if self not in layers[:1]:  # EPS has no transparency, so the first layer draws them all
            return None
        inches = np.array(ax.bbox.size) / ax.figure.figure.dpi
        cell_counts = np.array(self.get_coordinates().shape[1::-1]) - 1
        width, height = np.ceil(np.minimum(PRINT_PPI * inches, _MAX_PIXELS) / cell_counts).astype(int) * cell_counts
        pixels = np.full((height, width, 4), (255, 255, 255, 0), np.uint8)
        for layer in layers:
            colours = layer.sample_colours(width, height)
            np.copyto(pixels, colours, where=colours[..., 3:] > 0)
        transform = Affine2D().translate(0.5, 0.5).scale(1 / width, 1 / height) + ax.transAxes
        image = AxesImage(ax, interpolation="none", origin="lower", transform=transform, clip_box=ax.bbox)
        image.set_figure(ax.figure)
        image.set_data(pixels)
        return image.draw(renderer)

    def sample_colours(self, width: int, height: int) -> Any:
        """Return the RGBA bytes of an image that covers the axes, transparent where there is no value."""
        ax: Any = self.axes
        corners: Any = self.get_coordinates()
        to_axes, indices = ax.transData - ax.transAxes, []
        for dimension, (edges, count) in enumerate([(corners[0], width), (corners[:, 0], height)]):
            positions = to_axes.transform(edges)[:, dimension]
            indices.append(np.digitize((np.arange(count) + 0.5) / count, positions))
        colours = self.to_rgba(self.get_array(), self.get_alpha(), bytes=True)
        return np.pad(colours, ((1, 1), (1, 1), (0, 0)))[np.ix_(*indices[::-1])]
