// GaussianBlur: along x into the scratch memory, then along y back into the sample.

#define REACH 5.75f

// `centre` is element `place` of a line of `length` elements that lie `step` apart. Each weight
// is the one before it times `fall`, which itself falls by a constant factor: that saves an `exp`.
FUNCTION REAL filtered(GLOBAL const REAL *centre, INDEX place, INDEX length, INDEX step,
                       INDEX radius, REAL first_fall) {
    REAL sum = *centre, total = 1, weight = 1, fall = first_fall;
    for (INDEX tap = 1; tap <= radius; tap++) {
        weight *= fall;
        fall *= first_fall * first_fall;
        const INDEX before = tap <= place ? -tap : tap - 2 * place;
        const INDEX after = place + tap < length ? tap : 2 * (length - 1 - place) - tap;
        sum += weight * (centre[before * step] + centre[after * step]);
        total += 2 * weight;
    }
    return sum / total;
}

FUNCTION void apply(GLOBAL REAL *sample, GLOBAL const REAL *parameters, uint64_t key,
                    GLOBAL REAL *scratch, int pass) {
    const REAL sigma = parameters[0] + random_uniform(key, 0) * parameters[1];
    const REAL fall = exp(-0.5f / (sigma * sigma));
    const INDEX radius = (INDEX)fmin(parameters[2 + pass], REACH * sigma);
    if (pass == 0) {
        FOR_EACH(i, SIZE) {
            scratch[i] = filtered(sample + i, (UINDEX)i % WIDTH, WIDTH, 1, radius, fall);
        }
    } else {
        FOR_EACH(i, SIZE) {
            const INDEX y = (UINDEX)i / WIDTH % HEIGHT;
            sample[i] = filtered(scratch + i, y, HEIGHT, WIDTH, radius, fall);
        }
    }
}
