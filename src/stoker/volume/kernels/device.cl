// The passes on a device, one thread for each of `count` pixels or cells. host.py has the
// same kernels under the same names, and says what each computes. A pixel has CHANNELS numbers,
// and a cell COUNTS counts. The first channel is negative where a pixel is masked.

#define SUMS (1 + CHANNELS)
#define PARAMS_AND_TREES GLOBAL const double *params, GLOBAL const uint8_t *trees

FUNCTION void accumulate(GLOBAL int64_t *sum, double term) {
    atomic_add_i64(sum, (int64_t)(term + 0.5));
}

FUNCTION float revised_alpha(GLOBAL const double *params, double alpha, double ratio) {
    return (float)fmin(fmax(alpha * ratio, params[LEAST_ALPHA]), MAX_OPTICAL_DEPTH / params[SIDE]);
}

FUNCTION double summed_length(const Walk *walk, GLOBAL const double *params) {
    return floor((walk->end - walk->start) * params[UNIT] + 0.5);
}

FUNCTION double optical_depth(
    const Walk *walk, GLOBAL const double *params, GLOBAL const float *alpha
) {
    return alpha[walk->cell] * params[SIDE] * (walk->end - walk->start);
}

// The chances of stopping and of passing, each accurate even where it is tiny.
typedef struct {
    double opacity, through;
} Attenuation;

FUNCTION Attenuation attenuate(double d) {
    Attenuation chance;
    if (d <= THIN) {
        double tail = 1.0 / 6 - d * (1.0 / 24 - d * (1.0 / 120 - d * (1.0 / 720)));
        chance.opacity = d * (1 - d * (1.0 / 2 - d * tail));
        chance.through = 1 - chance.opacity;
    } else {
        chance.through = exp(-d);
        chance.opacity = 1 - chance.through;
    }
    return chance;
}

// The integrals of s and s * s against the density of stopping at s, over s from 0 to 1.
FUNCTION void stopping_moments(double d, double through, double *one, double *two) {
    if (d <= THIN) {
        *one = d * (1.0 / 2 - d * (1.0 / 3 - d * (1.0 / 8 - d * (1.0 / 30 - d * (1.0 / 144)))));
        *two = d * (1.0 / 3 - d * (1.0 / 4 - d * (1.0 / 10 - d * (1.0 / 36 - d * (1.0 / 168)))));
    } else {
        *one = (1 - through) / d - through;
        *two = 2 * *one / d - through;
    }
}

KERNEL void clear(int64_t count, GLOBAL int64_t *sums) {
    int64_t cell = global_id(0);
    if (cell < count) {
        sums[2 * cell] = sums[2 * cell + 1] = 0;
    }
}

KERNEL void observe(
    int64_t count, PARAMS_AND_TREES, GLOBAL const float *photo, GLOBAL int64_t *sums
) {
    int64_t pixel = global_id(0);
    if (pixel >= count || photo[CHANNELS * pixel] < 0) {
        return;
    }
    for (Walk walk = begin_walk(params, trees, pixel); next_leaf(&walk);) {
        double span = summed_length(&walk, params);
        accumulate(sums + SUMS * walk.cell, span);
        for (int32_t part = 0; part < CHANNELS; part++) {
            accumulate(sums + SUMS * walk.cell + 1 + part, span * photo[CHANNELS * pixel + part]);
        }
    }
}

KERNEL void compare(
    int64_t count, GLOBAL const int64_t *sums, GLOBAL const uint16_t *records, GLOBAL float *seen,
    GLOBAL float *fits
) {
    int64_t cell = global_id(0);
    if (cell >= count) {
        return;
    }
    double span = (double)sums[SUMS * cell], value[CHANNELS];
    seen[SUMS * cell] = (float)span;
    for (int32_t part = 0; part < CHANNELS; part++) {
        value[part] = span > 0 ? sums[SUMS * cell + 1 + part] / span : 0.0;
        seen[SUMS * cell + 1 + part] = (float)value[part];
    }
    fits[cell] = (float)(span > 0 ? record_density(records + 8 * cell, value) : UNSEEN);
}

KERNEL void pre_vis(
    int64_t count, PARAMS_AND_TREES, GLOBAL const float *alpha, GLOBAL const float *fits,
    GLOBAL double *image
) {
    int64_t pixel = global_id(0);
    if (pixel >= count) {
        return;
    }
    double pre = 0, vis = 1;
    for (Walk walk = begin_walk(params, trees, pixel); next_leaf(&walk);) {
        if (fits[walk.cell] >= 0) {
            Attenuation chance = attenuate(optical_depth(&walk, params, alpha));
            pre += vis * chance.opacity * fits[walk.cell];
            vis *= chance.through;
        }
    }
    image[2 * pixel] = pre;
    image[2 * pixel + 1] = vis;
}

KERNEL void bayes(
    int64_t count, PARAMS_AND_TREES, GLOBAL const float *alpha, GLOBAL const float *fits,
    GLOBAL const double *start, GLOBAL int64_t *sums
) {
    int64_t pixel = global_id(0);
    if (pixel >= count || start[3 * pixel + 2] <= 0) {
        return;
    }
    double pre = start[3 * pixel], vis = start[3 * pixel + 1], per_norm = 1 / start[3 * pixel + 2];
    for (Walk walk = begin_walk(params, trees, pixel); next_leaf(&walk);) {
        double span = summed_length(&walk, params), density = fits[walk.cell];
        if (density >= 0) {
            double ratio = fmin((pre + vis * density) * per_norm, (double)MAX_RATIO);
            accumulate(sums + 2 * walk.cell, span * vis);
            accumulate(sums + 2 * walk.cell + 1, span * ratio);
            Attenuation chance = attenuate(optical_depth(&walk, params, alpha));
            pre += vis * chance.opacity * density;
            vis *= chance.through;
        }
    }
}

KERNEL void revise(
    int64_t count, GLOBAL const double *params, GLOBAL const int64_t *sums,
    GLOBAL const float *seen, GLOBAL float *alpha, GLOBAL uint16_t *records,
    GLOBAL uint16_t *counts
) {
    int64_t cell = global_id(0);
    if (cell >= count || seen[SUMS * cell] <= 0 || alpha[cell] <= 0) {
        return;
    }
    double span = seen[SUMS * cell];
    alpha[cell] = revised_alpha(params, alpha[cell], sums[2 * cell + 1] / span);
    if (sums[2 * cell] > 0) {
        double value[CHANNELS];
        for (int32_t part = 0; part < CHANNELS; part++) {
            value[part] = seen[SUMS * cell + 1 + part];
        }
        double weight = sums[2 * cell] / span;
        learn(records + 8 * cell, counts + COUNTS * cell, value, weight, params[STEPS]);
    }
}

KERNEL void render(
    int64_t count, PARAMS_AND_TREES, GLOBAL const float *alpha, GLOBAL const uint16_t *records,
    GLOBAL double *image
) {
    int64_t pixel = global_id(0);
    if (pixel >= count) {
        return;
    }
    double value[CHANNELS] = {0}, vis = 1;
    for (Walk walk = begin_walk(params, trees, pixel); vis >= HIDDEN && next_leaf(&walk);) {
        Attenuation chance = attenuate(optical_depth(&walk, params, alpha));
        add_record_mean(records + 8 * walk.cell, vis * chance.opacity, value);
        vis *= chance.through;
    }
    image[SUMS * pixel] = value[0];
    image[SUMS * pixel + 1] = vis;
    for (int32_t part = 1; part < CHANNELS; part++) {
        image[SUMS * pixel + 1 + part] = value[part];
    }
}

KERNEL void explain(
    int64_t count, PARAMS_AND_TREES, GLOBAL const float *alpha, GLOBAL const uint16_t *records,
    GLOBAL const float *photo, GLOBAL double *image
) {
    int64_t pixel = global_id(0);
    if (pixel >= count) {
        return;
    }
    double value[CHANNELS], density = 0, vis = 1;
    for (int32_t part = 0; part < CHANNELS; part++) {
        value[part] = photo[CHANNELS * pixel + part];
    }
    for (Walk walk = begin_walk(params, trees, pixel); vis >= HIDDEN && next_leaf(&walk);) {
        Attenuation chance = attenuate(optical_depth(&walk, params, alpha));
        density += vis * chance.opacity * record_density(records + 8 * walk.cell, value);
        vis *= chance.through;
    }
    image[2 * pixel] = density;
    image[2 * pixel + 1] = vis;
}

KERNEL void depth(
    int64_t count, PARAMS_AND_TREES, GLOBAL const float *alpha, GLOBAL double *image
) {
    int64_t pixel = global_id(0);
    if (pixel >= count) {
        return;
    }
    double mean = 0, square = 0, vis = 1, leaving = 0;
    for (Walk walk = begin_walk(params, trees, pixel); next_leaf(&walk);) {
        double entry = params[SIDE] * walk.start, span = params[SIDE] * (walk.end - walk.start);
        double thickness = optical_depth(&walk, params, alpha), one, two;
        Attenuation chance = attenuate(thickness);
        stopping_moments(thickness, chance.through, &one, &two);
        mean += vis * (entry * chance.opacity + span * one);
        square += vis * (entry * entry * chance.opacity + span * (2 * entry * one + span * two));
        vis *= chance.through;
        leaving = entry + span;
    }
    image[4 * pixel] = mean;
    image[4 * pixel + 1] = vis;
    image[4 * pixel + 2] = square;
    image[4 * pixel + 3] = leaving;
}
