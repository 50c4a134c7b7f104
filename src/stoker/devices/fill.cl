// CUDA's runtime fills bytes only. This repeats an ELEMENT of any width.
KERNEL void fill(GLOBAL ELEMENT *target, int64_t count, ELEMENT value) {
    int64_t index = global_id(0);
    if (index < count) {
        target[index] = value;
    }
}
