// The passes on a device that differ for colour. host_colour.py has the same kernels.

KERNEL void observe_colour(
    int64_t count, PARAMS_AND_TREES, GLOBAL const float *photo, GLOBAL int64_t *sums
) {
    int64_t pixel = global_id(0);
    if (pixel >= count || photo[3 * pixel] < 0) {
        return;
    }
    for (Walk walk = begin_walk(params, trees, pixel); next_leaf(&walk);) {
        double span = summed_length(&walk, params);
        accumulate(sums + 4 * walk.cell, span);
        for (int32_t part = 0; part < 3; part++) {
            accumulate(sums + 4 * walk.cell + 1 + part, span * photo[3 * pixel + part]);
        }
    }
}

KERNEL void compare_colour(
    int64_t count, GLOBAL const int64_t *sums, GLOBAL const uint16_t *records, GLOBAL float *seen,
    GLOBAL float *fits
) {
    int64_t cell = global_id(0);
    if (cell >= count) {
        return;
    }
    double span = (double)sums[4 * cell], colour[3];
    seen[4 * cell] = (float)span;
    for (int32_t part = 0; part < 3; part++) {
        colour[part] = span > 0 ? sums[4 * cell + 1 + part] / span : 0.0;
        seen[4 * cell + 1 + part] = (float)colour[part];
    }
    fits[cell] = (float)(span > 0 ? colour_density(records + 8 * cell, colour) : UNSEEN);
}

KERNEL void revise_colour(
    int64_t count, GLOBAL const double *params, GLOBAL const int64_t *sums,
    GLOBAL const float *seen, GLOBAL float *alpha, GLOBAL uint16_t *records,
    GLOBAL uint16_t *counts
) {
    int64_t cell = global_id(0);
    if (cell >= count || seen[4 * cell] <= 0 || alpha[cell] <= 0) {
        return;
    }
    double span = seen[4 * cell];
    alpha[cell] = revised_alpha(params, alpha[cell], sums[2 * cell + 1] / span);
    if (sums[2 * cell] > 0) {
        double colour[3] = {seen[4 * cell + 1], seen[4 * cell + 2], seen[4 * cell + 3]};
        double weight = sums[2 * cell] / span;
        learn_colour(records + 8 * cell, counts + cell, colour, weight, params[STEPS]);
    }
}

KERNEL void render_colour(
    int64_t count, PARAMS_AND_TREES, GLOBAL const float *alpha, GLOBAL const uint16_t *records,
    GLOBAL double *image
) {
    int64_t pixel = global_id(0);
    if (pixel >= count) {
        return;
    }
    double y = 0, u = 0, v = 0, vis = 1;
    for (Walk walk = begin_walk(params, trees, pixel); vis >= HIDDEN && next_leaf(&walk);) {
        Attenuation chance = attenuate(optical_depth(&walk, params, alpha));
        double share = vis * chance.opacity * (1.0 / FULL);
        y += share * records[8 * walk.cell];
        u += share * records[8 * walk.cell + 1];
        v += share * records[8 * walk.cell + 2];
        vis *= chance.through;
    }
    image[4 * pixel] = y;
    image[4 * pixel + 1] = vis;
    image[4 * pixel + 2] = u;
    image[4 * pixel + 3] = v;
}

KERNEL void explain_colour(
    int64_t count, PARAMS_AND_TREES, GLOBAL const float *alpha, GLOBAL const uint16_t *records,
    GLOBAL const float *photo, GLOBAL double *image
) {
    int64_t pixel = global_id(0);
    if (pixel >= count) {
        return;
    }
    double colour[3] = {photo[3 * pixel], photo[3 * pixel + 1], photo[3 * pixel + 2]};
    double density = 0, vis = 1;
    for (Walk walk = begin_walk(params, trees, pixel); vis >= HIDDEN && next_leaf(&walk);) {
        Attenuation chance = attenuate(optical_depth(&walk, params, alpha));
        density += vis * chance.opacity * colour_density(records + 8 * walk.cell, colour);
        vis *= chance.through;
    }
    image[2 * pixel] = density;
    image[2 * pixel + 1] = vis;
}
