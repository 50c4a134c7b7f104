// One element of a warped image or volume: the twin of `resample.py`. It needs the constants HEIGHT
// and WIDTH of the source, and DEPTH for a volume. Elements are REAL, unless WORD names a type that
// is never blended.

#ifdef DEPTH
#define FIRST_AXIS 0
#else
#define FIRST_AXIS 1
#define DEPTH 1
#endif

enum { NEAREST, LINEAR, CUBIC = 3 };

#define LENGTH(axis) ((axis) == 0 ? DEPTH : (axis) == 1 ? HEIGHT : WIDTH)
#define PLANE_SIZE ((INDEX)DEPTH * HEIGHT * WIDTH)

// Sets `index` to where element (z, y, x) of the target comes from, as fractional indices.
FUNCTION void locate(float *index, const float *map, INDEX z, INDEX y, INDEX x) {
    float found[4];
    for (int k = 0; k < 4; k++) {
        const float *row = map + 4 * k;
        found[k] = fma(row[2], x + 0.5f, fma(row[1], y + 0.5f, fma(row[0], z + 0.5f, row[3])));
    }
    const float scale = found[3] == 1 ? 1.0f : 1.0f / found[3];
    for (int k = 0; k < 3; k++) index[k] = fma(found[k], scale, -0.5f);
}

// At most a little outside. A NaN is outside.
FUNCTION float near_source(float index, int axis) {
    return fmin(fmax(index, -1.0f), (float)LENGTH(axis));
}

// The place in a plane, or -1.
FUNCTION INDEX nearest_place(const float *index) {
    INDEX place = 0;
    for (int k = FIRST_AXIS; k < 3; k++) {
        const INDEX whole = (INDEX)rint(near_source(index[k], k));
        if (whole < 0 || whole >= LENGTH(k)) return -1;
        place = place * LENGTH(k) + whole;
    }
    return place;
}

#ifndef WORD
#define WORD REAL
#define CAN_BLEND 1

// Each axis has two neighbours that lie inside. One that is too far has no weight.
FUNCTION REAL blended(GLOBAL const REAL *plane, const float *index, REAL fill, int fades) {
    REAL weights[3][2], corners[8];
    float covered = 1;
    for (int k = FIRST_AXIS; k < 3; k++) {
        const float at = near_source(index[k], k);
        const float first = fmin(fmax(floor(at), 0.0f), fmax(LENGTH(k) - 2.0f, 0.0f));
        weights[k][0] = fmax(1 - fabs(at - first), 0.0f);
        weights[k][1] = LENGTH(k) > 1 ? fmax(1 - fabs(at - first - 1), 0.0f) : 0.0f;
        covered *= fmin(fmin(at + 1, LENGTH(k) - at), 1.0f);
        plane += (INDEX)first * (k == 0 ? (INDEX)HEIGHT * WIDTH : k == 1 ? WIDTH : 1);
    }
    if (covered == 0) return fill;
    int count = 8 >> FIRST_AXIS;
    for (int n = 0; n < count; n++) {
        const INDEX z = DEPTH > 1 ? n >> 2 : 0, y = HEIGHT > 1 ? n >> 1 & 1 : 0;
        corners[n] = plane[(z * HEIGHT + y) * WIDTH + (n & 1)];
    }
    for (int k = 2; k >= FIRST_AXIS; k--) {
        count /= 2;
        for (int n = 0; n < count; n++) {
            corners[n] = fma(corners[2 * n], weights[k][0], corners[2 * n + 1] * weights[k][1]);
        }
    }
    if (covered == 1) return corners[0];
    return fma(corners[0], (REAL)(fades ? covered : 1), fma((REAL)-covered, fill, fill));
}

// Of an image. The edges repeat, and a pixel whose centre is outside gets the fill.
FUNCTION REAL blended_cubically(GLOBAL const REAL *plane, const float *index, REAL fill) {
    REAL weights[3][4], sum = 0;
    INDEX places[3][4];
    for (int k = 1; k < 3; k++) {
        if (!(index[k] >= -0.5f && index[k] < LENGTH(k) - 0.5f)) return fill;
        const float whole = floor(index[k]), past = index[k] - whole, rest = 1 - past;
        const float both = past * rest;
        weights[k][0] = -both * rest;
        weights[k][1] = fma(both, rest, rest);
        weights[k][2] = fma(both, past, past);
        weights[k][3] = -both * past;
        for (int n = 0; n < 4; n++) {
            places[k][n] = (INDEX)fmin(fmax(whole + (n - 1), 0.0f), LENGTH(k) - 1.0f);
        }
    }
    for (int x = 0; x < 4; x++) {
        REAL column = 0;
        for (int y = 0; y < 4; y++) {
            column = fma(plane[places[1][y] * WIDTH + places[2][x]], weights[1][y], column);
        }
        sum = fma(column, weights[2][x], sum);
    }
    return sum;
}
#else
#define CAN_BLEND 0
#endif

// `order` is NEAREST unless `can_blend` in `resample.py` allows another.
FUNCTION WORD resampled(GLOBAL const WORD *plane, const float *index, WORD fill, int order,
                        int fades, GLOBAL const REAL *limits) {
#if CAN_BLEND
    if (order == LINEAR) return blended(plane, index, fill, fades);
    if (order == CUBIC) return limit(blended_cubically(plane, index, fill), limits[0], limits[1]);
#endif
    const INDEX place = nearest_place(index);
    return place < 0 ? fill : plane[place];
}
