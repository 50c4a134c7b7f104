// The twin of `affine.py`. It stands after `resample.cl`.

FUNCTION void warp_affine(GLOBAL REAL *target, GLOBAL const REAL *source, const float *matrix,
                          int order, GLOBAL const REAL *fills, int fades,
                          GLOBAL const REAL *limits) {
    const float y = HEIGHT * 0.5f, x = WIDTH * 0.5f;
    const float map[16] = {
        1, 0, 0, 0,
        0, matrix[4], matrix[3], fma(matrix[3], -x, fma(matrix[4], -y, matrix[5] + y)),
        0, matrix[1], matrix[0], fma(matrix[0], -x, fma(matrix[1], -y, matrix[2] + x)),
        0, 0, 0, 1,
    };
    FOR_EACH(i, PLANE_SIZE) {
        float index[3];
        locate(index, map, 0, (UINDEX)i / WIDTH, (UINDEX)i % WIDTH);
        for (INDEX plane = 0; plane < FRAMES * CHANNELS; plane++) {
            const INDEX start = plane * PLANE_SIZE;
            target[start + i] =
                resampled(source + start, index, fills[plane % CHANNELS], order, fades, limits);
        }
    }
}
