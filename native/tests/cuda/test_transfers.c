// Transfers through the ring: their values for any ring, on several threads, and after failures.
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/cuda/ring.h"
#include "core/memory.h"
#include "trees.h"

enum { MIB = 1 << 20, CALLERS = 3 };

static int trees = 100;

static void play(player *self, int seed) {
    static const unsigned places[] = {ANYWHERE,
                                      IN_MEMORY | ON_GPU_0,
                                      IN_FILE | ON_GPU_1,
                                      ON_GPU_0 | ON_GPU_1,
                                      IN_PINNED | ON_GPU_0,
                                      IN_FILE | IN_MEMORY};
    if (play_tree(self, seed, places[seed % 6]) > OVERFLOWED)
        fprintf(stderr, "seed %d differs from the host engine\n", seed), abort();
}

static void resize_rings(uint64_t seed) {
    const uint64_t bits = next_random(&seed);
    sw_rings_reset(bits % 8 ? 4096 << bits / 8 % 7 : 0, bits & 256 ? 16 << 10 : 0);
}

// The GPU is as late as it can be, since it works only when it is waited for.
static void any_ring_serves(player *self) {
    for (int seed = 0; seed < 2 * trees; seed++) {
        if (seed % 5 == 0) resize_rings(seed);
        play(self, seed);
    }
}

static void *call(void *number) {
    player *self = new_player(1 + (int)(intptr_t)number);
    for (int turn = 0; turn < trees / 4; turn++)
        play(self, 1000000 * (1 + (int)(intptr_t)number) + turn);
    free_player(self);
    return NULL;
}

// There are more callers than rings, and the GPU runs on a thread of its own.
static void threads_transfer_at_once(void) {
    sw_rings_reset(16 << 10, 0);
    sim.run_by_itself(1e9);
    pthread_t callers[CALLERS];
    for (intptr_t i = 0; i < CALLERS; i++)
        CHECK(!pthread_create(&callers[i], NULL, call, (void *)i));
    for (int i = 0; i < CALLERS; i++)
        pthread_join(callers[i], NULL);
    sim.run_by_itself(0);
}

// Between two jobs nothing waits, so only the ring keeps them from each other's memory.
static void jobs_on_two_streams_share_a_ring(void) {
    enum { JOBS = 200 };
    const sw_stream streams[] = {{0, sim.new_stream(0, false)}, {0, sim.new_stream(0, false)}};
    sw_rings_reset(0, 0);
    for (int i = 0; i < JOBS; i++) {
        const uint8_t values[] = {i, 1, 2, 3};
        tensor from, to;
        const sw_copy_item item = {
            matrix(&from, HOST, (char *)values, SW_UINT8, 2, 2, false),
            .destination = matrix(&to, 0, sim.arena(0) + 16 * i, SW_FLOAT32, 2, 2, false)};
        CHECK(sw_job_run(&(sw_job){&item, 1, .streams = &streams[i % 2], .stream_count = 1}) ==
              SW_JOB_DONE);
    }
    while (sim.step()) { // the two streams take turns
    }
    sim.finish_device(0);
    for (int i = 0; i < JOBS; i++)
        CHECK(((float *)sim.contents(sim.arena(0)))[4 * i] == i);
}

static void the_ring_serves_after_any_failure(player *self) {
    static const char *const calls[] = {
        "cuMemHostAlloc",    "cuMemAlloc_v2",       "cuMemcpyAsync", "cuMemcpyPeerAsync",
        "cuLaunchKernel",    "cuMemsetD8Async",     "cuEventRecord", "cuEventSynchronize",
        "cuStreamWaitEvent", "cuCtxPushCurrent_v2", "malloc"};
    for (size_t i = 0; i < sizeof calls / sizeof *calls; i++) {
        for (int seed = 0, failures = 0; failures < 8; seed++) {
            CHECK(seed < 200);
            sw_rings_reset(8192, 0);
            CHECK(!*sim.pinned_bytes && !*sim.allocated_bytes);
            sim.fail(calls[i], seed % 5, 1);
            if (!strcmp(calls[i], "malloc")) sw_fail_allocation_after(seed % 12);
            const verdict found = play_tree(self, seed, ANYWHERE);
            sim.fail("", 0, 0), sw_fail_allocation_after(-1);
            CHECK(found != DIFFERENT);
            if (found == FAILED) failures++, CHECK(play_tree(self, seed, ANYWHERE) <= OVERFLOWED);
        }
    }
}

static sw_job_status move(const sw_view *from, const sw_view *to, const sw_file *file,
                          sw_job *job) {
    const sw_copy_item item = {from, to, .file = file};
    job->items = &item, job->count = 1;
    const sw_job_status status = sw_job_run(job);
    sim.finish_device(0);
    return job->items = NULL, status;
}

static void the_link_carries_the_least(char *memory) {
    tensor host, device;
    sw_rings_reset(0, 0);
    static const sw_dtype dtypes[] = {SW_FLOAT32, SW_BFLOAT16};
    for (int i = 0; i < 4; i++) {
        const sw_view *sides[] = {
            matrix(&host, HOST, memory, dtypes[i % 2], 256, 512, true),
            matrix(&device, 0, sim.arena(0), dtypes[!(i % 2)], 256, 512, false)};
        const size_t before = *sim.crossed_bytes;
        memset(memory, 0, MIB), memset(sim.contents(sim.arena(0)), 0, MIB);
        CHECK(move(sides[i / 2], sides[!(i / 2)], NULL, &(sw_job){.checked = true}) == SW_JOB_DONE);
        CHECK(*sim.crossed_bytes - before == 2 * 256 * 512);
    }

    sw_rings_reset(0, 0);
    sim.pin(15, memory, memory + MIB);
    matrix(&host, HOST, memory, SW_UINT8, 1, MIB, false),
        matrix(&device, 0, sim.arena(0), SW_UINT8, 1, MIB, false);
    CHECK(move(&host.view, &device.view, NULL, &(sw_job){0}) == SW_JOB_DONE &&
          move(&device.view, &host.view, NULL, &(sw_job){0}) == SW_JOB_DONE);
    CHECK(!*sim.pinned_bytes);
    sim.pin(15, NULL, NULL);
}

static void small_leaves_share_a_transfer(char *memory) {
    enum { LEAVES = 100 };
    tensor from[LEAVES], to[LEAVES];
    sw_copy_item items[LEAVES];
    for (int is_batch = 0; is_batch < 2; is_batch++) {
        for (int i = 0; i < LEAVES; i++)
            items[i] = (sw_copy_item){
                matrix(&from[i], HOST, memory + 64 * i, SW_FLOAT32, 1, 3, false),
                .destination = matrix(&to[i], 0, sim.arena(0) + (is_batch ? 12 : 256) * i,
                                      SW_FLOAT32, 1, 3, false)};
        const int copies = sim.calls("cuMemcpyAsync"), launches = sim.calls("cuLaunchKernel"),
                  waits = sim.calls("cuEventSynchronize");
        CHECK(sw_job_run(&(sw_job){items, .count = LEAVES}) == SW_JOB_DONE);
        CHECK(sim.calls("cuMemcpyAsync") == copies + 1 &&
              sim.calls("cuLaunchKernel") == launches + !is_batch &&
              sim.calls("cuEventSynchronize") == waits);
    }
    sim.finish_device(0);
}

static bool says_stop(void *unused) {
    return !unused;
}

static bool cuts_the_file_short(void *file) {
    return ftruncate(((sw_file *)file)->descriptor, MIB);
}

// Over this link, each of these would take a second.
static void a_transfer_stops_midway(char *memory) {
    enum { SIZE = 4 * MIB };
    FILE *stream = tmpfile();
    sw_file file = {fileno(stream), mmap(NULL, SIZE, PROT_READ, MAP_PRIVATE, fileno(stream), 0),
                    SIZE};
    CHECK(!ftruncate(file.descriptor, SIZE));
    tensor host, mapped, device;
    matrix(&host, HOST, memory, SW_UINT8, 1, SIZE, false),
        matrix(&device, 0, sim.arena(0), SW_UINT8, 1, SIZE, false);
    matrix(&mapped, HOST, (char *)file.mapping, SW_UINT8, 1, SIZE, false);
    sw_rings_reset(32 << 10, 0);
    sim.run_by_itself(SIZE);
    const size_t before = *sim.crossed_bytes;
    CHECK(move(&host.view, &device.view, NULL, &(sw_job){.interrupted = says_stop}) ==
          SW_JOB_INTERRUPTED);
    CHECK(move(&device.view, &host.view, NULL, &(sw_job){.interrupted = says_stop}) ==
          SW_JOB_INTERRUPTED);
    sim.pin(15, memory, memory + SIZE);
    CHECK(move(&host.view, &device.view, NULL, &(sw_job){.interrupted = says_stop}) ==
          SW_JOB_INTERRUPTED);
    sim.pin(15, NULL, NULL);
    CHECK(*sim.crossed_bytes - before < SIZE);

    const int page_map = sw_open_page_map();
    sw_job job = {.interrupted = cuts_the_file_short, .context = &file};
    if (page_map >= 0)
        CHECK(move(&mapped.view, &device.view, &file, &job) == SW_JOB_FAILED &&
              job.error.code == SW_ERROR_FILE && job.failed == 0 && !close(page_map));
    sim.run_by_itself(0);
    memory[SIZE - 1] = 9;
    CHECK(move(&host.view, &device.view, NULL, &(sw_job){0}) == SW_JOB_DONE &&
          sim.contents(sim.arena(0))[SIZE - 1] == 9);
    fclose(stream);
}

static void a_forked_child_is_told(char *memory) {
    tensor host, device;
    sw_job job = {
        &(sw_copy_item){matrix(&host, HOST, memory, SW_UINT8, 1, 8, false),
                        .destination = matrix(&device, 0, sim.arena(0), SW_UINT8, 1, 8, false)},
        .count = 1};
    if (!fork()) _exit(sw_job_run(&job) != SW_JOB_FAILED || !strstr(job.error.message, "forked"));
    int status;
    CHECK(wait(&status) > 0 && status == 0 && sw_job_run(&job) == SW_JOB_DONE);
}

// A second argument asks for a longer run, of about that many trees.
int main(int count, char **arguments) {
    simulate(count, arguments);
    if (count > 2) trees = atoi(arguments[2]);
    player *self = new_player(0);
    char *memory = sw_map(4 * MIB, sw_page_size());
    any_ring_serves(self);
    jobs_on_two_streams_share_a_ring();
    threads_transfer_at_once();
    the_ring_serves_after_any_failure(self);
    the_link_carries_the_least(memory);
    small_leaves_share_a_transfer(memory);
    a_transfer_stops_midway(memory);
    a_forked_child_is_told(memory);
    sw_rings_reset(0, 0);
    CHECK(!*sim.violations && !*sim.pinned_bytes && !*sim.allocated_bytes &&
          *sim.live_events <= 2 * 64);
    free_player(self);
}
