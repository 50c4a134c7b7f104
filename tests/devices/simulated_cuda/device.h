// What NVRTC gives a kernel, for g++. Blocks run one after the other, and so do their threads.
#include <math.h>
#include <ucontext.h>

#include <type_traits>
#include <utility>

#undef INFINITY
#undef NAN
#define __global__
#define __device__
#define __shared__ static

struct Triple {
    unsigned x, y, z;
};
static Triple gridDim, blockDim, blockIdx, threadIdx;

// Functions that CUDA has and C++ lacks.

template <typename A, typename B> auto min(A a, B b) { return b < a || a != a ? b : a; }
template <typename A, typename B> auto max(A a, B b) { return b > a || a != a ? b : a; }
template <typename T> T sinpi(T x) { return sin(M_PI * x); }
template <typename T> T cospi(T x) { return cos(M_PI * x); }
template <typename T> T rsqrt(T x) { return 1 / sqrt(x); }
template <typename T> T atomicAdd(T *sum, T value) { return std::exchange(*sum, *sum + value); }
inline int __popcll(unsigned long long bits) { return __builtin_popcountll(bits); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }

// Inline PTX instructions, which kernels.py turns into calls.

inline float cvt_f32_f16(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
inline unsigned short cvt_rn_f16_f32(float value) {
    return __builtin_bit_cast(unsigned short, (_Float16)value);
}

namespace simulator {

const unsigned MOST_THREADS = 1024, STACK_BYTES = 64 << 10;

static void (*run_thread)();
static void **arguments;
static bool has_trapped, is_at_barrier;
static ucontext_t scheduler, *running;

inline Triple place_of(unsigned number, Triple shape) {
    return {number % shape.x, number / shape.x % shape.y, number / shape.x / shape.y};
}

// Last thread first, since a kernel must not count on any order.
inline void run_block(unsigned threads) {
    for (unsigned thread = threads; thread-- > 0;) {
        threadIdx = place_of(thread, blockDim);
        run_thread();
    }
}

// Each thread is a coroutine, and each round takes every one of them to its next barrier.
inline void run_block_with_barriers(unsigned threads) {
    static ucontext_t contexts[MOST_THREADS];
    static char stacks[MOST_THREADS][STACK_BYTES];
    bool has_ended[MOST_THREADS] = {};
    for (unsigned thread = 0; thread < threads; thread++) {
        getcontext(&contexts[thread]);
        contexts[thread].uc_stack.ss_sp = stacks[thread];
        contexts[thread].uc_stack.ss_size = STACK_BYTES;
        contexts[thread].uc_link = &scheduler;
        makecontext(&contexts[thread], run_thread, 0);
    }
    for (unsigned ended = 0; ended < threads;) {
        for (unsigned thread = 0; thread < threads; thread++) {
            if (has_ended[thread]) continue;
            threadIdx = place_of(thread, blockDim);
            running = &contexts[thread];
            is_at_barrier = false;
            swapcontext(&scheduler, running);
            has_ended[thread] = !is_at_barrier;
            ended += has_ended[thread];
        }
    }
}

// The size of each parameter, then 0.
template <typename... Parameters> const int *parameter_sizes(void (*)(Parameters...)) {
    static const int sizes[] = {sizeof(Parameters)..., 0};
    return sizes;
}

template <typename... Parameters, size_t... places>
void call(void (*kernel)(Parameters...), std::index_sequence<places...>) {
    kernel(*(Parameters *)arguments[places]...);
}

template <typename... Parameters> void call(void (*kernel)(Parameters...)) {
    call(kernel, std::index_sequence_for<Parameters...>());
}

// Whether the kernel ran without a trap.
template <auto kernel, bool has_barriers> bool launch(Triple *grid, Triple *block, void **values) {
    gridDim = *grid;
    blockDim = *block;
    arguments = values;
    has_trapped = false;
    run_thread = [] { call(kernel); };
    unsigned threads = blockDim.x * blockDim.y * blockDim.z;
    for (unsigned number = gridDim.x * gridDim.y * gridDim.z; number-- > 0;) {
        blockIdx = place_of(number, gridDim);
        if constexpr (has_barriers) {
            run_block_with_barriers(threads);
        } else {
            run_block(threads);
        }
    }
    return !has_trapped;
}

}  // namespace simulator

inline void __trap() { simulator::has_trapped = true; }

inline void __syncthreads() {
    simulator::is_at_barrier = true;
    swapcontext(simulator::running, &simulator::scheduler);
}

// The two functions that kernels.py calls for each kernel.
#define EXPORT_KERNEL(name, has_barriers)                                                      \
    extern "C" [[gnu::visibility("default")]] const int *sizes_of_##name() {                   \
        return simulator::parameter_sizes(program::name);                                      \
    }                                                                                          \
    extern "C" [[gnu::visibility("default")]] bool launch_##name(Triple *grid, Triple *block,  \
                                                                 void **values) {              \
        return simulator::launch<program::name, has_barriers>(grid, block, values);            \
    }
