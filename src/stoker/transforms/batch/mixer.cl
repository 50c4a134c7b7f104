// Mixes each image of a batch with its partner. `mixer.py` describes the table.

#define WHOLE 16777216
enum { WEIGHT, TOP, LEFT, BOTTOM, RIGHT, PARTNERS };

#define load_plain(array, index) (array)[index]
#define store_plain(array, index, value) (array)[index] = (value)

KERNEL void mix_batch(WORK_PARAMETERS, GLOBAL const int32_t *RESTRICT table) {
    if (SAMPLE_NUMBER >= count) return;
    const int64_t partner = table[PARTNERS + SAMPLE_NUMBER];
    GLOBAL const ELEMENT *RESTRICT own = SOURCE_SAMPLE(ELEMENT, SIZE);
    GLOBAL const ELEMENT *RESTRICT other = own + (partner - SAMPLE_NUMBER) * SIZE;
    GLOBAL ELEMENT *RESTRICT target = TARGET_SAMPLE(ELEMENT, SIZE);
    const int32_t weight = table[WEIGHT], left = table[LEFT], right = table[RIGHT];
    const int32_t top = table[TOP], bottom = partner == SAMPLE_NUMBER ? top : table[BOTTOM];
    FOR_EACH(i, SIZE) {
        const INDEX x = (UINDEX)i % WIDTH, y = (UINDEX)i / WIDTH % HEIGHT;
        if (y < top || y >= bottom || x < left || x >= right) {
            target[i] = own[i];
#ifdef REAL
        } else if (weight) {
            const REAL share = weight * ((REAL)1 / WHOLE);
            STORE(target, i, LOAD(own, i) * share + LOAD(other, i) * (1 - share));
#endif
        } else {
            target[i] = other[i];
        }
    }
}
