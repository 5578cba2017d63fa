// The CUDA engine on one GPU: its values, its launches and waits, captures and contexts.
#include <string.h>

#include "core/cuda/launcher.h"
#include "trees.h"

enum { MIB = 1 << 20 };

static int waits(void) {
    return sim.calls("cuEventSynchronize") + sim.calls("cuStreamSynchronize") +
           sim.calls("cuCtxSynchronize");
}

static float *floats_at(char *address, int64_t count, float first) {
    float *values = (float *)sim.contents(address);
    for (int64_t i = 0; i < count; i++)
        values[i] = first + (float)i;
    return values;
}

static void kernels_that_do_not_load_or_work_are_never_used(void) {
    tensor from, to;
    const sw_copy_item item = {matrix(&from, 1, sim.arena(1), SW_FLOAT32, 1, 1, false),
                               .destination =
                                   matrix(&to, 1, sim.arena(1) + 4, SW_FLOAT32, 1, 1, false)};
    const float *values = floats_at(sim.arena(1), 2, 1);
    static const char *const calls[] = {"cuModuleLoadData", "cuModuleGetFunction",
                                        "cuStreamCreate"};
    for (int i = 0; i < 3; i++) {
        sw_job job = {&item, .count = 1};
        sim.fail(calls[i], 0, 1);
        CHECK(sw_job_run(&job) == SW_JOB_FAILED && strstr(job.error.message, calls[i]));
    }
    for (int kernel = 0; kernel < SW_KERNEL_COUNT; kernel++) {
#define AS_NAME(name) "`" #name "` kernel",
        *sim.spoiled_kernel = kernel;
        sw_job job = {&item, .count = 1};
        CHECK(sw_job_run(&job) == SW_JOB_FAILED &&
              strstr(job.error.message, "strideway check-gpu"));
        CHECK(strstr(job.error.message, (const char *[]){SW_EACH_KERNEL(AS_NAME)}[kernel]));
    }
    *sim.spoiled_kernel = -1;
    sim.finish_device(1);
    CHECK(values[1] == 2);
}

// This is the device's first job, so the kernels are loaded and tried in the middle of the capture.
static void a_graph_replays_its_copies(void) {
    enum { LEAVES = 400 };
    static tensor from[LEAVES], to[LEAVES];
    static sw_copy_item items[LEAVES];
    const sw_stream stream = {0, sim.new_stream(0, true)};
    char *source = sim.arena(0), *results = source + MIB;
    for (int i = 0; i < LEAVES; i++)
        items[i] = (sw_copy_item){matrix(&from[i], 0, source + 24 * i, SW_FLOAT32, 2, 3, true),
                                  .destination =
                                      matrix(&to[i], 0, results + 48 * i, SW_FLOAT64, 2, 3, false)};
    sw_job job = {items, LEAVES, .streams = &stream, .stream_count = 1};
    sim.begin_capture(stream.handle);
    if (sw_job_run(&job) != SW_JOB_DONE) fprintf(stderr, "%s\n", job.error.message), abort();

    float on_host[6];
    tensor other;
    const sw_view *refused[] = {matrix(&other, HOST, (char *)on_host, SW_FLOAT32, 2, 3, false),
                                matrix(&from[1], 0, results, SW_FLOAT16, 2, 3, false)};
    for (int i = 0; i < 2; i++) {
        sw_job second = {&(sw_copy_item){&from[0].view, .destination = refused[i]}, 1,
                         .streams = &stream, .stream_count = 1};
        CHECK(sw_job_run(&second) == SW_JOB_FAILED && second.error.code == SW_ERROR_GRAPH_CAPTURE);
    }
    void *graph = sim.end_capture(stream.handle);
    for (int turn = 0; turn < 2; turn++) {
        floats_at(source, 6 * LEAVES, 5000.0f * turn);
        sim.replay(graph, stream.handle);
        sim.finish_device(0);
        for (int i = 0; i < 6 * LEAVES; i++)
            CHECK(((double *)sim.contents(results))[i] ==
                  5000 * turn + i / 6 * 6 + i % 3 * 2 + i % 6 / 3);
    }
    sim.destroy_graph(graph);
}

static void many_leaves_take_one_launch_and_one_wait(void) {
    enum { LEAVES = 3000 };
    static tensor from[LEAVES], to[LEAVES];
    static sw_copy_item items[LEAVES];
    char *source = sim.arena(0), *results = source + MIB;
    for (int i = 0; i < LEAVES; i++)
        items[i] = (sw_copy_item){
            matrix(&from[i], 0, source + 32 * i, SW_FLOAT32, 1, 1 + i % 8, false),
            .destination = matrix(&to[i], 0, results + 16 * i, SW_FLOAT16, 1, 1 + i % 8, false)};
    float *values = floats_at(source, 8 * LEAVES, 0);
    sw_job job = {items, LEAVES, .mode = SW_COPY_CHECK};
    const int launches = sim.calls("cuLaunchKernel"), waited = waits();
    CHECK(sw_job_run(&job) == SW_JOB_DONE);
    job.mode = SW_COPY_WRITE, job.checked = true;
    CHECK(sw_job_run(&job) == SW_JOB_DONE);
    CHECK(sim.calls("cuLaunchKernel") == launches + 2 && waits() == waited + 1);
    sim.finish_device(0);

    values[8 * 2007 + 5] = -1e6f, values[8 * 2500] = 1e9f;
    job.mode = SW_COPY_CHECK, job.checked = false;
    CHECK(sw_job_run(&job) == SW_JOB_OVERFLOW && job.failed == 2007 &&
          job.offender.parts[0] == -1e6);
}

static void offsets_pass_32_bits(void) {
    tensor from, to;
    char *source = sim.arena(0), *results = source + MIB;
    const int64_t far = 5ll << 30;
    matrix(&from, 0, source, SW_FLOAT32, 2, 200, false),
        matrix(&to, 0, results, SW_FLOAT32, 2, 200, false);
    from.strides[0] = far, to.strides[1] = far / 200 / 4 * 4, to.strides[0] = 4;
    CHECK(sw_view_validate(&from.view, true, &(sw_error){0}) &&
          sw_view_validate(&to.view, true, &(sw_error){0}));
    floats_at(source, 200, 0), floats_at(source + far, 200, 200);
    CHECK(sw_job_run(&(sw_job){&(sw_copy_item){&from.view, .destination = &to.view}, .count = 1}) ==
          SW_JOB_DONE);
    sim.finish_device(0);
    for (int i = 0; i < 400; i++)
        CHECK(*(float *)sim.contents(results + i / 200 * 4 + i % 200 * to.strides[1]) == i);
}

// It takes a while, and 4 GiB.
static void counts_pass_31_bits(void) {
    const int64_t count = (1ll << 31) + 1029;
    tensor from, to;
    uint8_t *source = (uint8_t *)sim.contents(sim.arena(1)), *results = source + (3ll << 30);
    for (int64_t i = 0; i < count; i += 4099)
        source[i] = (uint8_t)(i % 251);
    source[count - 1] = results[count] = 7;
    const sw_copy_item item = {
        matrix(&from, 1, sim.arena(1), SW_UINT8, 1, count, false),
        .destination = matrix(&to, 1, sim.arena(1) + (3ll << 30), SW_UINT8, 1, count, false)};
    CHECK(sw_job_run(&(sw_job){&item, .count = 1}) == SW_JOB_DONE);
    sim.finish_device(1);
    CHECK(!memcmp(source, results, count) && results[count] == 7);
}

// Only the other context's default stream is ever waited for.
static void another_contexts_default_stream_is_ordered(void) {
    sw_cu_context other = sim.new_context(0);
    const sw_stream legacy = {0, SW_LEGACY_STREAM}, side = {0, sim.new_stream(0, false)};
    char *at = sim.arena(0);
    const float *values = floats_at(at, 5, 1);
    sw_error error;
    tensor from, to;
    const sw_copy_item item = {matrix(&from, 0, at + 4, SW_FLOAT32, 1, 1, false),
                               .destination = matrix(&to, 0, at + 8, SW_FLOAT32, 1, 1, false)};
    CHECK(SW_CUDA(&error, cuCtxPushCurrent, other));
    CHECK(SW_CUDA(&error, cuMemcpyAsync, (uintptr_t)at + 4, (uintptr_t)at, 4, NULL));
    CHECK(sw_job_run(&(sw_job){&item, .count = 1}) == SW_JOB_DONE);
    CHECK(SW_CUDA(&error, cuMemcpyAsync, (uintptr_t)at + 12, (uintptr_t)at + 8, 4, NULL));
    CHECK(sw_stream_order(legacy, side, &error) &&
          sw_stream_copy(side, (uintptr_t)at + 16, (uintptr_t)at + 12, 0, 4, &error));
    CHECK(sw_stream_order(side, legacy, &error));
    sim.finish(0, SW_LEGACY_STREAM);
    CHECK(SW_CUDA(&error, cuCtxPopCurrent, &other) && values[4] == 1);
}

// Each of a block's threads is one of the system's, so that ThreadSanitizer sees shared memory.
static void a_block_has_no_race(void) {
    tensor from, to;
    char *source = sim.arena(0), *results = source + MIB;
    const sw_copy_item item = {matrix(&from, 0, source, SW_FLOAT32, 70, 60, true),
                               .destination = matrix(&to, 0, results, SW_FLOAT64, 70, 60, false)};
    floats_at(source, 70 * 60, 0);
    *sim.blocks_have_threads = true;
    CHECK(sw_job_run(&(sw_job){&item, .count = 1}) == SW_JOB_DONE);
    sim.finish_device(0);
    *sim.blocks_have_threads = false;
    for (int i = 0; i < 70 * 60; i++)
        CHECK(((double *)sim.contents(results))[i] == i % 60 * 70 + i / 60);
}

static void random_trees_have_the_hosts_bits(int count) {
    player *self = new_player(0);
    int overflows = 0;
    for (int seed = 0; seed < count; seed++) {
        const verdict found = play_tree(self, seed, ON_GPU_0);
        if (found > OVERFLOWED)
            fprintf(stderr, "seed %d differs from the host engine\n", seed), abort();
        overflows += found == OVERFLOWED;
    }
    CHECK(count < 100 || (overflows > count / 50 && overflows < count / 3));
    free_player(self);
}

// A second argument asks for a longer run, of that many trees.
int main(int count, char **arguments) {
    simulate(count, arguments);
    a_graph_replays_its_copies();
    kernels_that_do_not_load_or_work_are_never_used();
    many_leaves_take_one_launch_and_one_wait();
    offsets_pass_32_bits();
    a_block_has_no_race();
    another_contexts_default_stream_is_ordered();
    if (count > 2) counts_pass_31_bits();
    random_trees_have_the_hosts_bits(count > 2 ? atoi(arguments[2]) : 400);
    for (int kernel = 0; kernel < SW_KERNEL_COUNT; kernel++)
        CHECK(sim.launches[kernel] >= 12); // of which the self-tests made up to 6
    CHECK(!*sim.violations);
}
