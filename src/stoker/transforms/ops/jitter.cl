// ColorJitter. The last pass makes all changes to a pixel in registers. With contrast, two passes
// before it sum the luma as it stands at that change: into subtotals, and those into a few sums.

// As in `color.py`.
enum { BRIGHTNESS, CONTRAST, SATURATION, HUE, NOTHING };
enum { WHITE = 0, LUMA = 1, LOWS = 4, WIDTHS = 8, ORDERS = 12 };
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

FUNCTION Jitter draw_jitter(GLOBAL const REAL *parameters, uint64_t key, bool up_to_contrast) {
    Jitter jitter;
    GLOBAL const REAL *order = parameters + ORDERS + 4 * random_below(key, 4, 24);
    bool stopped = false;
#pragma unroll
    for (int k = 0; k < 4; k++) {
        const int change = (int)order[k];
        stopped |= up_to_contrast && change == CONTRAST;
        jitter.change[k] = stopped ? NOTHING : change;
        jitter.amount[k] =
            parameters[LOWS + change] + random_uniform(key, change) * parameters[WIDTHS + change];
    }
    Color luma = {parameters[LUMA], parameters[LUMA + 1], parameters[LUMA + 2]};
    jitter.luma = luma;
    jitter.white = parameters[WHITE];
    jitter.mean = 0;
    return jitter;
}

FUNCTION void apply(GLOBAL REAL *sample, GLOBAL const REAL *parameters, uint64_t key,
                    GLOBAL REAL *scratch, int pass) {
    Jitter jitter = draw_jitter(parameters, key, pass < PASSES - 1);
    for (INDEX frame = 0; frame < FRAMES; frame++) {
        GLOBAL REAL *image = sample + frame * CHANNELS * PIXELS;
        GLOBAL REAL *sums = scratch + frame * (SUMS + SUBTOTALS), *subtotals = sums + SUMS;
        if (pass == PASSES - 1) {
            REAL total = 0;
            for (int k = 0; k < (PASSES > 1 ? SUMS : 0); k++) total += sums[k];
            jitter.mean = total / PIXELS;
            FOR_EACH(i, PIXELS) {
                Color c = jittered(image + i, jitter);
                image[i + 2 * PLANE] = c.b;
                image[i + PLANE] = c.g;
                image[i] = c.r;
            }
        } else if (pass == 0) {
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
