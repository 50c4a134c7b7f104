// The twins of `jitter_kernels.py`. The last pass makes all changes to a pixel in registers. With
// contrast, two passes before it sum the luma as it stands at that change: into subtotals, and
// those into a few sums.

enum { BRIGHTNESS, CONTRAST, SATURATION, HUE, NOTHING };
enum { WHITE, LUMA };
enum { PIXELS_PER_SUBTOTAL = 32, SUMS = 16 };

#define PIXELS ((INDEX)HEIGHT * WIDTH)
#define SUBTOTALS ((PIXELS + PIXELS_PER_SUBTOTAL - 1) / PIXELS_PER_SUBTOTAL)
#define PLANE (CHANNELS == 3 ? PIXELS : 0)

typedef struct {
    REAL r, g, b;
} Color;

typedef struct {
    int change[4];
    REAL amount[4], white, mean;
    Color luma;
} Jitter;

FUNCTION REAL luma_of(Color c, Color weights) {
    return weights.r * c.r + weights.g * c.g + weights.b * c.b;
}

FUNCTION REAL fade(REAL distance) {
    return limit(distance - 1, 0, 1);
}

FUNCTION Color turn_hue(Color c, REAL turns) {
    REAL most = fmax(fmax(c.r, c.g), c.b), chroma = most - fmin(fmin(c.r, c.g), c.b);
    REAL lean = most == c.r ? c.g - c.b : most == c.g ? c.b - c.r : c.r - c.g;
    REAL hue = most == c.r ? 0 : most == c.g ? 2 : 4;
    hue += lean / (chroma > 0 ? chroma : 1) + 6 * turns;
    hue -= 6 * rint(hue * ((REAL)1 / 6));
    Color turned = {most - chroma * fade(fabs(hue)),
                    most - chroma * fade(fmin(fabs(hue - 2), hue + 4)),
                    most - chroma * fade(fmin(fabs(hue + 2), 4 - hue))};
    return turned;
}

FUNCTION Color jittered(GLOBAL const REAL *pixel, Jitter jitter) {
    Color c = {pixel[0], pixel[PLANE], pixel[2 * PLANE]};
#pragma unroll
    for (int k = 0; k < 4; k++) {
        const int change = jitter.change[k];
        const REAL amount = jitter.amount[k];
        if (change == HUE) {
            c = turn_hue(c, amount);
        } else if (change != NOTHING) {
            REAL gray = change == SATURATION ? luma_of(c, jitter.luma)
                        : change == CONTRAST ? jitter.mean
                                             : 0;
            gray *= 1 - amount;
            c.r = limit(c.r * amount + gray, 0, jitter.white);
            c.g = limit(c.g * amount + gray, 0, jitter.white);
            c.b = limit(c.b * amount + gray, 0, jitter.white);
        }
    }
    return c;
}

// One that changes nothing yet.
FUNCTION Jitter new_jitter(GLOBAL const REAL *parameters) {
    Jitter jitter = {{NOTHING, NOTHING, NOTHING, NOTHING}, {0, 0, 0, 0}, parameters[WHITE], 0,
                     {parameters[LUMA], parameters[LUMA + 1], parameters[LUMA + 2]}};
    return jitter;
}

// `later` says how many passes follow this one.
FUNCTION void jitter_sample(GLOBAL REAL *sample, Jitter jitter, GLOBAL REAL *scratch, int later) {
    bool has_contrast = false;
#pragma unroll
    for (int k = 0; k < 4; k++) {
        has_contrast |= jitter.change[k] == CONTRAST;
        if (has_contrast && later > 0) jitter.change[k] = NOTHING;
    }
    if (later > (has_contrast ? 2 : 0)) return;
    for (INDEX frame = 0; frame < FRAMES; frame++) {
        GLOBAL REAL *image = sample + frame * CHANNELS * PIXELS;
        GLOBAL REAL *sums = scratch + frame * (SUMS + SUBTOTALS), *subtotals = sums + SUMS;
        if (later == 0) {
            REAL total = 0;
            for (int k = 0; k < (has_contrast ? SUMS : 0); k++) total += sums[k];
            jitter.mean = total / PIXELS;
            FOR_EACH(i, PIXELS) {
                Color c = jittered(image + i, jitter);
                image[i + 2 * PLANE] = c.b;
                image[i + PLANE] = c.g;
                image[i] = c.r;
            }
        } else if (later == 2) {
            FOR_EACH(n, SUBTOTALS) {
                REAL total = 0;
                for (INDEX i = n; i < PIXELS; i += SUBTOTALS) {
                    total += luma_of(jittered(image + i, jitter), jitter.luma);
                }
                subtotals[n] = total;
            }
        } else {
            FOR_EACH(sum, SUMS) {
                REAL total = 0;
                for (INDEX n = sum; n < SUBTOTALS; n += SUMS) total += subtotals[n];
                sums[sum] = total;
            }
        }
    }
}
