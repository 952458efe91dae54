"""A row's size is "tiny" (for tests), "small", "large", "gpu", or a number by which to multiply the large job."""


def select_size(size, tiny, small, large, gpu=None):
    named = {"tiny": tiny, "small": small, "large": large, "gpu": gpu or large}
    return named[size] if size in named else round(size * large)


def get_unscaled_size(size):
    """Return the size for the axes that a numeric `size` does not scale."""
    return size if isinstance(size, str) else "large"


def make_grid(size, shape, **spacings):
    """Space three axes, each by (function, low, high). `shape` is the large one, and a number stretches the first."""
    sizes = size, get_unscaled_size(size), get_unscaled_size(size)
    return {
        name: space(low, high, select_size(own, 4, 10, length, 4 * length))
        for (name, (space, low, high)), own, length in zip(spacings.items(), sizes, shape, strict=True)
    }
