#define PIXELS ((INDEX)HEIGHT * WIDTH)

FUNCTION void apply(GLOBAL REAL *sample, GLOBAL const REAL *luma, uint64_t key,
                    GLOBAL REAL *scratch, int pass) {
    if (CHANNELS != 3) return;
    const REAL to_red = luma[0], to_green = luma[1], to_blue = luma[2];
    for (INDEX frame = 0; frame < FRAMES; frame++) {
        GLOBAL REAL *red = sample + frame * 3 * PIXELS, *green = red + PIXELS;
        GLOBAL REAL *blue = green + PIXELS;
        FOR_EACH(i, PIXELS) {
            red[i] = green[i] = blue[i] = to_red * red[i] + to_green * green[i] + to_blue * blue[i];
        }
    }
}
