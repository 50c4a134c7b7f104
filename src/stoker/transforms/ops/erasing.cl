// As in `erasing.py`.
enum { ATTEMPTS = 10, LEVELS = 1024 };
enum { SIDES = 0, TALLER = 1024, WIDER = 2048, IS_NOISE = 3072, VALUES = 3073 };
enum { TOP = 20, LEFT = 21, NOISE = 22 };

FUNCTION void erase(GLOBAL REAL *sample, GLOBAL const REAL *parameters, uint64_t key,
                    INDEX height, INDEX width) {
    const INDEX top = random_below(key, TOP, HEIGHT - height + 1);
    const INDEX left = random_below(key, LEFT, WIDTH - width + 1);
    const bool is_noise = parameters[IS_NOISE] != 0;
    FOR_EACH(i, height * width * FRAMES * CHANNELS) {
        const UINDEX row = (UINDEX)i / (UINDEX)width, plane = row / (UINDEX)height;
        const INDEX y = top + (row - plane * height), x = left + (i - row * width);
        sample[(plane * HEIGHT + y) * WIDTH + x] =
            is_noise ? random_normals(key, NOISE + i).first : parameters[VALUES + plane % CHANNELS];
    }
}

FUNCTION void apply(GLOBAL REAL *sample, GLOBAL const REAL *parameters, uint64_t key,
                    GLOBAL REAL *scratch, int pass) {
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        const float side = (float)parameters[SIDES + random_below(key, 2 * attempt, LEVELS)];
        const INDEX ratio = random_below(key, 2 * attempt + 1, LEVELS);
        const float height = rint(side * (float)parameters[TALLER + ratio]);
        const float width = rint(side * (float)parameters[WIDER + ratio]);
        if (height < HEIGHT && width < WIDTH) {
            erase(sample, parameters, key, (INDEX)height, (INDEX)width);
            return;
        }
    }
}
