FUNCTION void apply(GLOBAL REAL *sample, GLOBAL const REAL *parameters, uint64_t key,
                    GLOBAL REAL *scratch, int pass) {
    const REAL mean = parameters[0], sigma = parameters[1];
    const REAL low = parameters[2], high = parameters[3];
    FOR_EACH(i, SIZE / 2) {
        const Normals normals = random_normals(key, i);
        GLOBAL REAL *later = sample + SIZE / 2;
        sample[i] = limit(sample[i] + (mean + sigma * normals.first), low, high);
        later[i] = limit(later[i] + (mean + sigma * normals.second), low, high);
    }
    FOR_EACH(i, SIZE % 2) {
        const REAL noise = mean + sigma * random_normals(key, SIZE / 2).first;
        sample[SIZE - 1] = limit(sample[SIZE - 1] + noise, low, high);
    }
}
