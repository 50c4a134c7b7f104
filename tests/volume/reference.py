"""The passes in plain float64, with no traversal and no blocks: each ray is cut with each leaf."""

import copy
import math

import numpy as np


class Reference:
    """Its matrices have a row for each ray, and a column for each leaf."""

    def __init__(self, blocks, camera, starts=None, rays=None):
        """Other cameras than pinholes need each ray's start and direction."""
        self.blocks, self.shape = blocks, (camera.height, camera.width)
        found = [(at, *leaf) for at, block in enumerate(blocks) for leaf in block.leaves()]
        self.owner, self.index, corners, sides = map(np.array, zip(*found, strict=True))
        self.cells = [(blocks[at], index) for at, index, _, _ in found]
        self.alpha = np.array([block.alpha[index] for block, index in self.cells], float)
        self.components = [_components(block.mixtures[index]) for block, index in self.cells]

        if rays is None:
            rows, columns = np.indices(self.shape).reshape(2, -1) + 0.5
            rays = (camera.R.T @ np.linalg.inv(camera.K) @ [columns, rows, np.ones_like(rows)]).T
            starts = [-camera.R.T @ camera.t]
        rays = rays / np.linalg.norm(rays, axis=1, keepdims=True)
        rays[rays == 0] = 1e-30
        corners = corners - np.array(starts)[:, None]
        low, high = corners / rays[:, None], (corners + sides[:, None]) / rays[:, None]
        self.near = np.minimum(low, high).max(axis=2).clip(0, 1e6)
        self.length = (np.maximum(low, high).min(axis=2) - self.near).clip(min=0)
        self.order = np.argsort(self.near, axis=1)

        depth = self.alpha * self.length
        self.vis = np.exp(-self._before(depth))
        self.stops = self.vis * -np.expm1(-depth)
        self.passes = np.exp(-depth.sum(axis=1))

    def _before(self, terms):
        """Sums over the leaves that are nearer."""
        ordered = np.take_along_axis(terms, self.order, axis=1)
        sums = np.zeros_like(terms)
        np.put_along_axis(sums, self.order[:, 1:], ordered.cumsum(axis=1)[:, :-1], axis=1)
        return sums

    def render(self, backdrop):
        means = [sum(mean * weight for mean, _, weight in parts) for parts in self.components]
        return (self.stops @ means + backdrop * self.passes).reshape(self.shape)

    def depth(self):
        """The mean and the variance."""
        near, far = (t.astype(np.longdouble) for t in (self.near, self.near + self.length))
        free = 1 / self.alpha.astype(np.longdouble)
        through, last = np.exp(-(far - near) / free), (far * (self.length > 0)).max(axis=1)
        mean, square = (
            (self.vis * (g(near) - through * g(far))).sum(axis=1) + self.passes * last**power
            for power, g in [(1, lambda t: t + free), (2, lambda t: (t + free) ** 2 + free**2)]
        )
        return mean.reshape(self.shape), (square - mean**2).reshape(self.shape)

    def explain(self, photo):
        pixels = photo.reshape(len(self.length), -1)
        q = np.column_stack([self._fit(leaf, pixels) for leaf in range(len(self.cells))])
        return (self.stops * q).sum(axis=1).reshape(self.shape)

    def pre_vis(self, photo, only=None):
        """Over the leaves in the matrix `only`, if that is given."""
        _, _, _, terms, depth = self._observe(photo)
        only = 1 if only is None else only
        pre, vis = (terms * only).sum(axis=1), np.exp(-(depth * only).sum(axis=1))
        return pre.reshape(self.shape), vis.reshape(self.shape)

    def _observe(self, photo):
        pixels = photo.reshape(len(self.length), -1).astype(float)
        length = self.length * (pixels[:, :1] >= 0)
        seen = length.sum(axis=0) > 0
        means = (pixels.T @ length / np.where(seen, length.sum(axis=0), 1)).T
        q = np.array([self._fit(leaf, mean) for leaf, mean in enumerate(means)])
        depth = self.alpha * self.length * seen
        return length, means, q, np.exp(-self._before(depth)) * -np.expm1(-depth) * q, depth

    def update(self, photo, background):
        """The blocks as they are afterwards."""
        length, means, q, terms, _ = self._observe(photo)
        norm = terms.sum(axis=1) + self.passes * background(photo.astype(float)).ravel()
        ratios = (self._before(terms) + self.vis * q) / norm[:, None]
        blocks = copy.deepcopy(self.blocks)
        for leaf in np.flatnonzero(length.sum(axis=0) > 1e-9):
            block, index = blocks[self.owner[leaf]], self.index[leaf]
            beta = np.average(ratios[:, leaf], weights=length[:, leaf])
            least = -math.log(1 - 0.0001) / (block.side / 2 ** (block.levels - 1))
            block.alpha[index] = max(self.alpha[leaf] * beta, least)
            weight = np.average(self.vis[:, leaf], weights=length[:, leaf])
            self._learn(block.mixtures[index], block.counts[index], means[leaf], weight)
        return blocks

    def _fit(self, leaf, pixels):
        return _density(self.components[leaf], pixels[..., 0])

    def _learn(self, record, counts, pixel, weight):
        _learn(record, counts, pixel[0], weight)


def yuv(rgb):
    r, g, b = np.moveaxis(np.asarray(rgb, float), -1, 0)
    y = 0.299 * r + 0.587 * g + 0.114 * b
    return np.stack([y, (0.492 * (b - y) + 0.436) / 0.872, (0.877 * (r - y) + 0.615) / 1.23], -1)


class ColourReference(Reference):
    """Photographs are RGB."""

    STRETCH = yuv(np.eye(3)) - yuv(np.zeros(3))

    def render(self, backdrop):
        means = np.array([self._record(leaf)[:3] for leaf in range(len(self.cells))])
        colours = (means - yuv(np.zeros(3))) @ np.linalg.inv(self.STRETCH)
        picture = self.stops @ colours + backdrop * self.passes[:, None]
        return picture.clip(0, 1).reshape(*self.shape, 3)

    def _record(self, leaf):
        block, index = self.cells[leaf]
        return block.mixtures[index] / np.iinfo(block.mixtures.dtype).max

    def _fit(self, leaf, pixels):
        record = self._record(leaf)
        squares = np.square((yuv(pixels) - record[:3]) / record[4:7]).sum(axis=-1)
        student = math.gamma(4) / math.gamma(2.5) / (5 * math.pi) ** 1.5 * (1 + squares / 5) ** -4
        return student / record[4:7].prod() * abs(np.linalg.det(self.STRETCH))

    def _learn(self, record, counts, pixel, weight):
        if weight < 0.01:
            return
        full, before, scale = np.iinfo(record.dtype).max, counts[0] / 100, np.array([1, 0.5, 0.5])
        old = record[:3] / full
        mean = (before * old + weight * yuv(pixel)) / (before + weight)
        scatter = (before + 1) * (record[4:7] / full if before else 0.1 * scale) ** 2
        scatter += before * (old - mean) ** 2 + weight * (yuv(pixel) - mean) ** 2
        deviation = np.sqrt(scatter / (before + weight + 1)).clip(min=0.04 * scale)
        record[:3], record[4:7] = np.rint(mean * full), np.rint(deviation * full)
        counts[0] = round(100 * (before + weight))


def surprise(density, photo, expected):
    """The score of change: on an edge, any value between its neighbours' is likely."""
    score, edges = np.empty((2, *density.shape))
    for i, j in np.ndindex(density.shape):
        around = expected[max(i - 1, 0) : i + 2, max(j - 1, 0) : j + 2]
        low, high = around.min(axis=(0, 1)), around.max(axis=(0, 1))
        gap = np.max(abs(photo[i, j] - np.clip(photo[i, j], low, high)))
        edges[i, j] = edge = np.interp(np.max(high - low), [0.05, 0.15], [0, 1])
        mixed = edge * np.exp(-0.5 * (gap / 0.05) ** 2) / (0.05 * math.tau**0.5)
        score[i, j] = 1 / (1 + max(density[i, j], mixed))
    known, shared = np.atleast_3d(photo)[..., 0] >= 0, np.zeros(density.shape)
    for i, j in np.argwhere(known):
        box = np.ix_(
            *(
                np.clip([n - 1, n, n + 1], 0, size - 1)
                for n, size in zip((i, j), known.shape, strict=True)
            )
        )
        shared[i, j] = np.interp(edges[i, j], [0, 1], [score[i, j], score[box][known[box]].mean()])
    return shared


def _components(record):
    full = np.iinfo(record.dtype).max
    w0, w1 = int(record[2]), int(record[5])
    w2 = max(full - w0 - w1, 0) if w0 and w1 else 0
    return (np.append(record, w2).reshape(3, 3) / full).tolist()


def _density(components, grey):
    total, weights = np.zeros_like(grey, float), 0
    for mean, deviation, weight in components:
        if weight <= 0 or deviation <= 0:
            break
        bell = np.exp(-0.5 * ((np.float64(grey) - mean) / deviation) ** 2)
        total, weights = total + weight * bell / (deviation * math.tau**0.5), weights + weight
    return total / weights if weights else total + 1


def _learn(record, counts, grey, weight):
    mu, sigma, w = map(list, zip(*_components(record), strict=True))
    n = counts[:3].tolist()
    total = counts[3] / 100 + weight
    a = weight / total
    live = [k for k in range(3) if w[k] > 0 and sigma[k] > 0]
    for k in live:
        w[k] *= 1 - a
    matches = [k for k in live if abs(grey - mu[k]) < 2.5 * sigma[k]]
    if matches:
        k = matches[0]
        w[k], n[k], sigma[k] = w[k] + a, n[k] + 1, max(sigma[k], 0.05)
        mu[k] += (a + (1 - a) / n[k]) * (grey - mu[k])
    else:
        if 1 in live:
            k, w = 2, [part * (1 - a) / (w[0] + w[1]) for part in w[:2]] + [a]
        elif w[0] > 0:
            k, w[0], w[1] = 1, 1 - a, a
        else:
            k, w[0] = 0, 1
        mu[k], sigma[k], n[k] = grey, 0.1, 1
    order = sorted(range(3), key=lambda k: -w[k] / sigma[k] if sigma[k] else 0)
    values = np.array([(mu[k], sigma[k], w[k]) for k in order]).ravel()[:8]
    record[:] = np.rint(values.clip(0, 1) * np.iinfo(record.dtype).max)
    counts[:] = [*(n[k] for k in order), round(100 * total)]
