// The twins of `tone_kernels.py`. A change takes up to four passes: `later` says how many follow.

enum { SOLARIZE = 5, POSTERIZE, SHARPEN, AUTOCONTRAST, EQUALIZE };
enum { LANES = 256, LEVELS = 256, PLANE_SCRATCH = 2 * LANES + 2 };

#define AREA ((INDEX)HEIGHT * WIDTH)
#define PLANES ((INDEX)FRAMES * CHANNELS)
// The loops that divide by it are empty where it would be 0.
#define PLANE_OF(i) ((INDEX)((UINDEX)(i) / (AREA ? AREA : 1)))

// Two passes, which leave the least and the greatest of each run of `length` values at the start
// of its PLANE_SCRATCH floats.
FUNCTION void find_extremes(GLOBAL const REAL *values, INDEX runs, INDEX length,
                            GLOBAL REAL *scratch, bool is_first) {
    FOR_EACH(n, is_first ? runs * LANES : 0) {
        const INDEX run = n / LANES, lane = n % LANES;
        REAL low = INFINITY, high = -INFINITY;
        for (INDEX i = lane; i < length; i += LANES) {
            low = fmin(low, values[run * length + i]);
            high = fmax(high, values[run * length + i]);
        }
        scratch[run * PLANE_SCRATCH + 2 + lane] = low;
        scratch[run * PLANE_SCRATCH + 2 + LANES + lane] = high;
    }
    FOR_EACH(run, is_first ? 0 : runs) {
        GLOBAL REAL *own = scratch + run * PLANE_SCRATCH;
        REAL low = INFINITY, high = -INFINITY;
        for (int lane = 0; lane < LANES; lane++) {
            low = fmin(low, own[2 + lane]);
            high = fmax(high, own[2 + LANES + lane]);
        }
        own[0] = low;
        own[1] = high;
    }
}

FUNCTION void posterize(GLOBAL REAL *sample, REAL levels, REAL white) {
    const REAL offset = white > 1 ? 0.5f : 0, step = (white + (white > 1)) / levels;
    const REAL scale = 1 / step;
    FOR_EACH(i, SIZE) sample[i] = limit(floor((sample[i] + offset) * scale), 0, levels - 1) * step;
}

FUNCTION void sharpen(GLOBAL REAL *sample, REAL factor, REAL white, GLOBAL REAL *before,
                      int later) {
    FOR_EACH(i, later == 1 ? SIZE : 0) before[i] = sample[i];
    FOR_EACH(i, later == 0 ? SIZE : 0) {
        const INDEX place = i - PLANE_OF(i) * AREA, x = (UINDEX)place % (WIDTH ? WIDTH : 1);
        REAL lack = 0;
        if (x > 0 && x < WIDTH - 1 && place > WIDTH && place < AREA - WIDTH) {
            GLOBAL const REAL *at = before + i, *up = at - WIDTH, *down = at + WIDTH;
            const REAL above = (up[-1] + up[0]) + (up[1] + at[-1]);
            const REAL below = (at[1] + down[-1]) + (down[0] + down[1]);
            lack = above + below - 8 * at[0];
        }
        sample[i] = limit(before[i] + (1 - factor) / 13 * lack, 0, white);
    }
}

FUNCTION void autocontrast(GLOBAL REAL *sample, REAL white, GLOBAL REAL *scratch, int later) {
    if (later == 1 || later == 2) find_extremes(sample, PLANES, AREA, scratch, later == 2);
    FOR_EACH(i, later == 0 ? SIZE : 0) {
        GLOBAL const REAL *found = scratch + PLANE_OF(i) * PLANE_SCRATCH;
        const REAL low = white > 1 ? rint(found[0]) : found[0];
        const REAL high = white > 1 ? rint(found[1]) : found[1];
        const REAL value = low < high ? (sample[i] - low) * (white / (high - low)) : sample[i];
        sample[i] = limit(value, 0, white);
    }
}

FUNCTION int level_of(REAL value, REAL white) {
    const REAL level = white > 1 ? (value + 0.5f) * (LEVELS / (white + 1)) : value * (REAL)255.999f;
    return level > 0 ? (int)fmin(level, (REAL)255) : 0;
}

// Each plane's scratch memory has its table, and then its histogram.
FUNCTION void equalize(GLOBAL REAL *sample, REAL white, GLOBAL REAL *scratch, int later) {
    FOR_EACH(n, later == 1 || later == 3 ? PLANES * LEVELS : 0) {
        GLOBAL REAL *table = scratch + n / LEVELS * PLANE_SCRATCH;
        GLOBAL int32_t *counts = (GLOBAL int32_t *)(table + LEVELS);
        const int level = n % LEVELS;
        if (later == 3) {
            counts[level] = 0;
            continue;
        }
        INDEX below = 0, highest = 0;
        for (int k = 0; k < LEVELS; k++) {
            below += k < level ? counts[k] : 0;
            highest = counts[k] ? counts[k] : highest;
        }
        const INDEX step = (AREA - highest) / 255;
        const INDEX spread = step ? (below + step / 2) / step : level;
        table[level] = (spread < 255 ? spread : 255) * white / 255;
    }
    FOR_EACH(i, later == 0 || later == 2 ? SIZE : 0) {
        GLOBAL REAL *table = scratch + PLANE_OF(i) * PLANE_SCRATCH;
        const int level = level_of(sample[i], white);
        if (later == 0) {
            sample[i] = table[level];
        } else {
            atomic_add_i32((GLOBAL int32_t *)(table + LEVELS) + level, 1);
        }
    }
}

FUNCTION void change_tone(GLOBAL REAL *sample, int change, REAL amount, REAL white,
                          GLOBAL REAL *scratch, int later) {
    if (change == SOLARIZE && later == 0) {
        FOR_EACH(i, SIZE) sample[i] = sample[i] >= amount ? white - sample[i] : sample[i];
    } else if (change == POSTERIZE && later == 0) {
        posterize(sample, amount, white);
    } else if (change == SHARPEN) {
        sharpen(sample, amount, white, scratch, later);
    } else if (change == AUTOCONTRAST) {
        autocontrast(sample, white, scratch, later);
    } else if (change == EQUALIZE) {
        equalize(sample, white, scratch, later);
    }
}
