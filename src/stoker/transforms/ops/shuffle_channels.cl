#define PIXELS ((INDEX)HEIGHT * WIDTH)

// A pixel belongs to one thread in both swaps, so they need only one pass.
FUNCTION void apply(GLOBAL REAL *sample, GLOBAL const REAL *parameters, uint64_t key,
                    GLOBAL REAL *scratch, int pass) {
    for (INDEX last = 2; last > 0; last--) {
        const INDEX other = random_below(key, last, last + 1);
        for (INDEX frame = 0; frame < (other != last ? FRAMES : 0); frame++) {
            GLOBAL REAL *first = sample + (3 * frame + other) * PIXELS;
            GLOBAL REAL *second = sample + (3 * frame + last) * PIXELS;
            FOR_EACH(i, PIXELS) {
                const REAL kept = first[i];
                first[i] = second[i];
                second[i] = kept;
            }
        }
    }
}
