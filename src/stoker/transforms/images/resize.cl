// Resizes the last two axes, or a random box of them. `resize.py` defines the shapes and types.
// Without REAL, the nearest element is copied. `geometry.py` and `taps.py` hold the host's twins.

typedef struct {
    INDEX top, left, height, width;
} Box;

#ifdef BOXES
FUNCTION int64_t nearest_quotient(int64_t dividend, int64_t divisor) {
    const int64_t quotient = dividend / divisor;
    return quotient + (2 * (dividend % divisor) + (quotient & 1) > divisor);
}

FUNCTION int64_t chance(uint64_t key, int32_t number) {
    return (int64_t)(draw(key, (uint64_t)number) >> 32);
}

FUNCTION Box random_box(uint64_t key, GLOBAL const int32_t *boxes) {
    const int32_t quantiles = 1 << QUANTILE_BITS, point = FRACTION_BITS + SIDE_BITS;
    const int64_t rounding = (int64_t)1 << (point - 1);
    Box box;
    for (int32_t attempt = 0; attempt < ATTEMPTS; attempt++) {
        int64_t bits = chance(key, attempt + 1);
        int64_t share = bits >> (32 - QUANTILE_BITS), shape = bits & (quantiles - 1);
        int64_t side = ((int64_t)MEAN_SIDE * boxes[share]) >> FRACTION_BITS;
        int64_t width = (side * boxes[quantiles + shape] + rounding) >> point;
        int64_t height = (side * boxes[2 * quantiles + shape] + rounding) >> point;
        if (0 < height && height <= HEIGHT && 0 < width && width <= WIDTH) {
            box.top = (chance(key, ATTEMPTS + 1) * (HEIGHT - height + 1)) >> 32;
            box.left = (chance(key, ATTEMPTS + 2) * (WIDTH - width + 1)) >> 32;
            box.height = height;
            box.width = width;
            return box;
        }
    }
    int64_t narrowest = boxes[3 * quantiles], widest = boxes[3 * quantiles + 1];
    int64_t height = nearest_quotient((int64_t)WIDTH << FRACTION_BITS, narrowest);
    int64_t width = nearest_quotient(HEIGHT * widest, (int64_t)1 << FRACTION_BITS);
    box.height = clamp(height, (int64_t)1, (int64_t)HEIGHT);
    box.width = clamp(width, (int64_t)1, (int64_t)WIDTH);
    box.top = (HEIGHT - box.height) / 2;
    box.left = (WIDTH - box.width) / 2;
    return box;
}
#endif

#ifdef REAL
#define load_plain(array, index) (array)[index]
#define store_plain(array, index, value) (array)[index] = (value)
#define store_rounded(array, index, value)                                                        \
    (array)[index] = (value) >= (REAL)LARGEST ? (ELEMENT)LARGEST                                  \
                                              : (ELEMENT)fmax(floor((value) + (REAL)0.5f), (REAL)LEAST)

// The pixels that one output blends. In the units of `centre` and `unit`, one is 2 * `scaled` wide.
typedef struct {
    INDEX low, high, centre, unit, extent, scaled;
} Taps;

FUNCTION Taps find_taps(INDEX place, INDEX extent, INDEX scaled) {
    Taps taps;
    taps.extent = extent;
    taps.scaled = scaled;
    taps.centre = (2 * place + 1) * extent;
    taps.unit = 2 * (ANTIALIASED && extent > scaled ? extent : scaled);
    const INDEX reach = taps.unit * (CUBIC && extent != scaled ? 2 : 1);
    taps.low = clamp((taps.centre - reach + scaled) / (2 * scaled), (INDEX)0, extent);
    taps.high = clamp((taps.centre + reach + scaled - 1) / (2 * scaled), (INDEX)0, extent);
    return taps;
}

FUNCTION REAL cubic(REAL distance) {
    const REAL slope = ANTIALIASED ? -0.5f : -0.75f, x = fmin(fabs(distance), (REAL)2);
    return x < 1 ? ((slope + 2) * x - (slope + 3)) * x * x + 1
                 : slope * (x - 1) * (x - 2) * (x - 2);
}

FUNCTION REAL weight(Taps taps, INDEX pixel) {
    const INDEX offset = (2 * pixel + 1) * taps.scaled - taps.centre;
    if (!CUBIC) return (REAL)(taps.unit - (offset < 0 ? -offset : offset));
    const REAL distance = (REAL)offset / (REAL)taps.unit;
    REAL sum = cubic(distance);
    if (!ANTIALIASED && pixel == 0) sum += cubic(distance - 1) + cubic(distance - 2);
    if (!ANTIALIASED && pixel == taps.extent - 1) sum += cubic(distance + 1) + cubic(distance + 2);
    return sum;
}

FUNCTION REAL total_weight(Taps taps) {
    REAL total = 0;
    for (INDEX pixel = taps.low; pixel < taps.high; pixel++) total += weight(taps, pixel);
    return total;
}
#endif

KERNEL void resize(WORK_PARAMETERS) {
    if (SAMPLE_NUMBER >= count) return;
    GLOBAL const ELEMENT *RESTRICT source = SOURCE_SAMPLE(ELEMENT, SOURCE_SIZE);
    GLOBAL ELEMENT *RESTRICT target = TARGET_SAMPLE(ELEMENT, TARGET_SIZE);
#ifdef BOXES
    const Box box = random_box(draw(SAMPLE_KEY, SALT), (GLOBAL const int32_t *)(constants + BOXES));
#else
    const Box box = {0, 0, HEIGHT, WIDTH};
#endif

    FOR_EACH(i, TARGET_SIZE) {
        INDEX x = (UINDEX)i % NEW_WIDTH, line = (UINDEX)i / NEW_WIDTH;
        INDEX y = (UINDEX)line % NEW_HEIGHT, plane = (UINDEX)line / NEW_HEIGHT;
        INDEX corner = (plane * HEIGHT + box.top) * WIDTH + box.left;
#ifdef REAL
        Taps down = find_taps(y, box.height, NEW_HEIGHT);
        Taps across = find_taps(x, box.width, NEW_WIDTH);
        REAL down_total = total_weight(down), across_total = total_weight(across), sum = 0;
        for (INDEX source_y = down.low; source_y < down.high; source_y++) {
            REAL share = weight(down, source_y) / down_total / across_total;
            for (INDEX source_x = across.low; source_x < across.high; source_x++) {
                REAL value = (REAL)LOAD(source, corner + source_y * WIDTH + source_x);
                sum += share * weight(across, source_x) * value;
            }
        }
        STORE(target, i, sum);
#else
        INDEX source_y = (2 * y + 1) * box.height / (2 * NEW_HEIGHT);
        target[i] = source[corner + source_y * WIDTH + (2 * x + 1) * box.width / (2 * NEW_WIDTH)];
#endif
    }
}
